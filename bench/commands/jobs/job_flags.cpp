#include "bench/commands/jobs/job_flags.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "bench/cli/verdict_output.hpp"
#include "bench/training/nccl_sms.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

std::vector<Collective> collectives_named(const std::string& list) {
  const std::vector<std::string> known(collective_names.begin(), collective_names.end());
  std::vector<Collective> chosen;
  for (const std::string& name : split(list, ',')) {
    const std::optional<Collective> collective = collective_named(name);
    if (!collective) {
      throw InputError(
          fmt::format("--only takes some of {}, not '{}'.{}", fmt::join(known, ", "), name, did_you_mean(name, known)));
    }
    if (std::ranges::count(chosen, *collective) == 0) chosen.push_back(*collective);
  }
  return chosen;
}

/// The one of `all` that the flag names.
template <typename Choices, typename Name>
auto chosen(const Arguments& arguments, const std::string& flag, const Choices& all, const Name& name_of_choice) {
  const auto names = transformed(all, [&](const auto& choice) { return std::string(name_of_choice(choice)); });
  const std::optional<std::string> name = arguments.choice(flag, names);
  return name ? std::optional(all[std::ranges::find(names, *name) - names.begin()]) : std::nullopt;
}

models::Model model_in(const Arguments& arguments) {
  return chosen(arguments, "model", models::offered_models(), [](const models::Model& model) { return model.name; })
      .value_or(models::resnet50());
}

std::optional<models::Precision> precision_in(const Arguments& arguments) {
  return chosen(arguments, "precision", models::all_precisions,
                [](models::Precision precision) { return name_of(precision); });
}

/// What --shape and --layers give. The latter wins, since a command line may lay it over a plan's shape.
models::Sizes sizes_in(const Arguments& arguments) {
  const std::vector<std::string> known = keys_of(models::qwen3_30b().full.sizes);  // it has every one
  const std::vector<std::string> items = split(arguments.text("shape").value_or(""), ',');
  if (arguments.has("shape") && items.empty()) throw InputError("--shape takes sizes, as in width=1024,heads=8");
  models::Sizes sizes;
  for (const std::string& item : items) {
    const std::size_t equals = item.find('=');
    const std::string name = joined(words_of(item.substr(0, equals)), "_");
    const std::string digits = equals == std::string::npos ? "" : trimmed(item.substr(equals + 1));
    if (std::ranges::count(known, name) == 0) {
      throw InputError(fmt::format("--shape takes the sizes {}, not '{:.40}'.{}", fmt::join(known, ", "), item,
                                   did_you_mean(name, known)));
    }
    models::Index value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc{} || end != digits.data() + digits.size())
      throw InputError(fmt::format("--shape takes whole numbers, as in {}=16, not '{:.40}'", name, item));
    if (!sizes.emplace(name, value).second) throw InputError(fmt::format("--shape gives {} twice", name));
  }
  if (const auto layers = arguments.integer("layers", 1, 128)) sizes["layers"] = *layers;
  return sizes;
}

/// The given flags that the model cannot take, each with a model that could.
std::map<std::string, std::string> unsuitable_flags(const Arguments& arguments) {
  const models::Model model = model_in(arguments);
  std::map<std::string, std::string> flags;
  if (arguments.has("seq-length") && model.full.seq_length == 0) flags["seq-length"] = "transformer";
  for (const char* flag : {"layers", "shape", "recompute"}) {
    if (arguments.has(flag) && !model.has_sizes()) flags[flag] = "llama";
  }
  if (model.full.experts() == 0) {
    const models::Sizes sizes = sizes_in(arguments);
    if (sizes.contains("experts") || sizes.contains("top_k")) flags["shape"] = "qwen3-30b";
    if (arguments.has("expert-group")) flags["expert-group"] = "qwen3-30b";
  }
  const bool may_be_sharded = model.sharded_by_default || (model.can_be_sharded() && arguments.has("shard"));
  if (arguments.has("shard-group") && !may_be_sharded) flags["shard-group"] = "llama";
  if (arguments.choice("shard", {"none", "full"}) == "full" && !model.can_be_sharded()) flags["shard"] = "llama";
  if (!model.takes(precision_in(arguments).value_or(model.default_precision)))
    flags["precision"] = "llama or transformer";
  return flags;
}

training::WorkloadRequest workload_request(const Arguments& arguments) {
  training::WorkloadRequest request{.model = model_in(arguments),
                                    .batch = arguments.integer("batch-size", 1, 16384),
                                    .seq_length = arguments.integer("seq-length", 1, 16384),
                                    .classes = arguments.integer("num-classes", 2, 1'000'000),
                                    .sizes = sizes_in(arguments),
                                    .precision = precision_in(arguments),
                                    .learning_rate = arguments.positive("learning-rate", 100),
                                    .fixed_batch = arguments.has("fixed-batch")};
  if (const auto size = arguments.choice("size", {"full", "tiny"})) request.tiny = size == "tiny";
  request.narrow_buckets = arguments.choice("gradient-buckets", {"fp32", "bf16"}) == "bf16";
  if (const auto shard = arguments.choice("shard", {"none", "full"})) request.sharded = shard == "full";
  request.seed = arguments.integer("seed", 0, std::numeric_limits<std::int64_t>::max()).value_or(0);
  const std::optional<std::int64_t> replayed_batch = arguments.integer("replay", 1, 1'000'000);
  request.checked = arguments.has("checked") || replayed_batch;
  request.fixed_batch = request.fixed_batch || replayed_batch;
  request.first_batch = replayed_batch.value_or(1) - 1;
  constexpr int most_passes = 128;  // each is a part of the step's one graph
  constexpr int most_ranks = 1 << 20;
  request.accumulate = static_cast<int>(arguments.integer("accumulate", 1, most_passes).value_or(1));
  request.recompute = arguments.has("recompute");
  request.expert_group = static_cast<int>(arguments.integer("expert-group", 1, models::most_experts).value_or(0));
  request.shard_group = static_cast<int>(arguments.integer("shard-group", 1, most_ranks).value_or(0));
  if (request.checked && arguments.has("unchecked"))
    throw InputError(fmt::format("give --{} or --unchecked, not both", replayed_batch ? "replay" : "checked"));
  if (const auto flags = unsuitable_flags(arguments); !flags.empty()) {
    const auto& [flag, other_model] = *flags.begin();
    const bool depends_on_value = flag == "precision" || flag == "shard" || flag == "shape";
    const std::string value = depends_on_value ? " " + arguments.text(flag).value_or("") : "";
    throw InputError(
        fmt::format("--{}{} does not apply to {}; try --model {}", flag, value, request.model.name, other_model));
  }
  return request;
}

training::Timing timing_of(const Arguments& arguments) {
  constexpr std::int64_t most_steps = 10'000'000;
  constexpr double longest_seconds = 7 * 24 * 3600;
  if (arguments.has("duration") && arguments.has("active-iterations")) {
    throw InputError("give --duration or --active-iterations, not both");
  }
  training::Timing timing;
  timing.warmup_steps = arguments.integer("warmup-iterations", 1, most_steps).value_or(timing.warmup_steps);
  timing.active_steps = arguments.integer("active-iterations", 1, most_steps);
  timing.repeats = static_cast<int>(arguments.integer("repeats", 1, 1000).value_or(timing.repeats));
  timing.duration_seconds = arguments.duration_seconds("duration", longest_seconds);
  timing.profile = arguments.has("profile");
  if (timing.profile && arguments.has("no-graph"))
    throw InputError(
        "--profile cannot go with --no-graph: outside a CUDA graph, each op's time would include its launch");
  constexpr int most_nccl_channels = 64;
  if (const auto sms = arguments.integer("nccl-sms", 0, most_nccl_channels)) timing.nccl_sms = static_cast<int>(*sms);
  return timing;
}

}  // namespace

Flags job_flags() {
  return {{"device", "auto|cuda|cpu", "auto uses the CPU, with a warning, when no rank has a GPU (auto)"},
          {"no-bind", "", "keep the launcher's CPU binding, in place of the CPUs near each GPU"},
          {"no-graph", "", "launch each op by itself, in place of one CUDA graph for each step"},
          {"share-gpu", "", "rehearse: all ranks use one GPU, each as a host of its own. Never a pass"},
          {"timeout", "SECONDS", "the longest that the job may go without progress (600)"}};
}

JobSpec job_spec(const Arguments& arguments) {
  constexpr double longest_timeout_seconds = 24 * 3600;
  const std::string device = arguments.choice("device", {"auto", "cuda", "cpu"}).value_or("auto");
  JobSpec spec{.devices = {.bind = !arguments.has("no-bind"),
                           .use_graph = !arguments.has("no-graph"),
                           .share_gpu = arguments.has("share-gpu")}};
  if (arguments.has("share-gpu") && device == "cpu")
    throw InputError("--share-gpu needs a GPU, so it cannot go with --device cpu");
  if (device != "auto")
    spec.devices.kind = device == "cuda" ? devices::Request::Kind::cuda : devices::Request::Kind::cpu;
  spec.timeout_seconds = arguments.duration_seconds("timeout", longest_timeout_seconds).value_or(spec.timeout_seconds);
  return spec;
}

Flags output_flags() {
  return {{"output", "FILE.h5", "the results (a new name, with the time and the job's id)"},
          {"overwrite", "", "replace the output if it exists"},
          {"checkpoint-interval", "SECONDS", "the longest pause between checkpoints (30)"}};
}

session::OutputSpec output_spec(const Arguments& arguments) {
  session::OutputSpec spec{.path = arguments.text("output").value_or(""), .overwrite = arguments.has("overwrite")};
  spec.most_steps_kept = arguments.integer("keep-steps", 0, std::int64_t{1} << 32U);
  if (const auto seconds = arguments.duration_seconds("checkpoint-interval", 3600))
    spec.checkpoint_interval_seconds = *seconds;
  return spec;
}

Flag root_flag() { return {"root", "DIR", "read proc, sys, dev and etc under DIR (/)"}; }

std::filesystem::path root_folder(const Arguments& arguments) {
  std::filesystem::path root = arguments.text("root").value_or("/");
  if (std::error_code error; !std::filesystem::is_directory(root, error)) {
    throw InputError("--root " + root.string() + " is not a folder");
  }
  return root;
}

Flag expect_gpus_flag() { return {"expect-gpus", "N", "the GPUs that were ordered, in all the hosts together"}; }

OptionalCount expected_gpus(const Arguments& arguments) { return arguments.integer("expect-gpus", 1, 1'000'000); }

Flags fabric_flags() {
  return {{"min-bytes", "SIZE", "the first size, such as 8, 64K, 4M or 1G (8)", false, 'b'},
          {"max-bytes", "SIZE", "the last size, as memory allows (8G on GPUs, 4M on CPUs)", false, 'e'},
          {"step-factor", "N", "each size is N times the one before (2)", false, 'f'},
          {"iterations", "N", "timed runs of each size (20 on GPUs, 5 on CPUs; fewer where they are slow)", false, 'n'},
          {"warmup-iterations", "N", "untimed runs before them (5 on GPUs, 0 on CPUs)", false, 'w'},
          {"only", "NAME,...", fmt::format("some of {} (all)", fmt::join(collective_names, ", "))},
          {"all-pairs", "", "test every pair of hosts, in place of three partners for each"},
          {"no-pairs", "", "skip the pair tests, without which no link between hosts is judged"},
          {"all-to-all-hosts", "N", "also sweep and check an all-to-all in groups of at most N hosts (0, for none)"},
          {"memory-fraction", "F", "the most of a GPU's free memory that the buffers may take (two thirds)"}};
}

fabric::FabricSpec fabric_spec(const Arguments& arguments, bool on_gpus) {
  constexpr std::int64_t most_gib = 1024;
  constexpr std::int64_t most_iterations = 100'000;
  fabric::FabricSpec spec = fabric::default_fabric_spec(on_gpus);
  spec.least_bytes = arguments.size_bytes("min-bytes", sizeof(float), most_gib).value_or(spec.least_bytes);
  spec.most_bytes =
      arguments.size_bytes("max-bytes", sizeof(float), most_gib).value_or(std::max(spec.most_bytes, spec.least_bytes));
  if (spec.least_bytes > spec.most_bytes) {
    throw InputError(fmt::format("-b is {} bytes, which is more than the {} of -e", spec.least_bytes, spec.most_bytes));
  }
  spec.size_factor = static_cast<int>(arguments.integer("step-factor", 2, 1024).value_or(spec.size_factor));
  spec.iterations = static_cast<int>(arguments.integer("iterations", 1, most_iterations).value_or(spec.iterations));
  spec.warmups = static_cast<int>(arguments.integer("warmup-iterations", 0, most_iterations).value_or(spec.warmups));
  if (arguments.has("iterations") || arguments.has("warmup-iterations")) spec.seconds_for_each_size.reset();
  spec.memory_fraction = arguments.positive("memory-fraction", 1).value_or(spec.memory_fraction);
  if (const auto list = arguments.text("only")) spec.collectives = collectives_named(*list);
  constexpr std::int64_t most_hosts = 1024;
  spec.all_to_all_hosts = static_cast<int>(arguments.integer("all-to-all-hosts", 0, most_hosts).value_or(0));
  if (spec.all_to_all_hosts == 1) throw InputError("--all-to-all-hosts must be 2 or more, or 0 for no such sweep");
  if (arguments.has("all-pairs") && arguments.has("no-pairs"))
    throw InputError("give --all-pairs or --no-pairs, not both");
  if (arguments.has("all-pairs")) spec.pairs = fabric::FabricSpec::Pairs::all;
  if (arguments.has("no-pairs")) spec.pairs = fabric::FabricSpec::Pairs::none;
  return spec;
}

Flags training_flags() {
  return {
      {"model", "NAME", "resnet50, transformer, lstm, llama, llama-70b or qwen3-30b (resnet50)"},
      {"size", "full|tiny", "(full on GPUs, tiny on CPUs)"},
      {"batch-size", "N", "per GPU (64; 32 for transformer, 1 for llama and qwen3-30b; less on small cards)"},
      {"seq-length", "N",
       "tokens in each sample (512 for transformer, 128 for lstm, 8192 for llama, 4096 for qwen3-30b)"},
      {"num-classes", "N", "classes, or words in the vocabulary (1000; 128256 for llama, 151936 for qwen3-30b)"},
      {"layers", "N", "to fit fewer or smaller GPUs (32 for llama, 80 for llama-70b, 48 for qwen3-30b)"},
      {"shape", "KEY=N,...", "other sizes for those three: layers, width, heads, kv_heads, hidden, experts, top_k"},
      {"shard", "none|full", "divide weights, gradients and optimiser state among the GPUs (full for those three)"},
      {"shard-group", "N", "how many GPUs share the shards; the groups are replicas of each other (all)"},
      {"expert-group", "N", "how many GPUs share the experts (the most that divide both the GPUs and the experts)"},
      {"accumulate", "N", "batches in each step, for one update; a checked test has one (1)"},
      {"recompute", "", "compute each layer again in the backward pass, to save memory"},
      {"precision", "fp32|tf32|bf16|fp16|fp8", "(tf32 for resnet50, else bf16; fp16 before Ampere)"},
      {"gradient-buckets", "fp32|bf16",
       "what GPUs reduce; bf16 halves the traffic, so it tests the network less (fp32)"},
      {"nccl-sms", "N",
       fmt::format("the most SMs that NCCL takes while training; 0 lets NCCL choose ({} in one host, 0 across hosts)",
                   training::usual_nccl_sms)},
      {"learning-rate", "RATE", "(0.01; 0.0003 for llama and qwen3-30b)"},
      {"seed", "N", "of the weights and the data (0)"},
      {"fixed-batch", "", "train on one batch, so that the loss must fall"},
      {"checked", "", "compare every step's arithmetic between the GPUs, to find silent corruption (on in a soak)"},
      {"unchecked", "", "train as a real job does, even in a soak"},
      {"profile", "", "also time each op and collective, in further steps after each test"},
      {"warmup-iterations", "N", "steps before any are timed (50)"},
      {"active-iterations", "N", "timed steps in each repeat (100, or enough for 2 s on a faster GPU)"},
      {"duration", "90s|15m|24h", "timed steps to fill this time, shared among the repeats"},
      {"repeats", "N", "(3)"}};
}

Arguments for_its_model(const Arguments& arguments) { return arguments.without(keys_of(unsuitable_flags(arguments))); }

double gemm_seconds(const Arguments& arguments) {
  return arguments.duration_seconds("gemm-duration", 3600).value_or(0);
}

Flags run_flags() {
  const Flags flags{
      {"memory-fraction", "F", "the most of a GPU's memory that the run may take"},
      {"gemm-duration", "60s", "how long the 16-bit GEMM probe runs before it is timed, to let the GPUs get hot"},
      {"inject", "DRILL",
       "a fault on purpose: slow:rank=R,factor=F[,op=matmul], corrupt:rank=R, glitch:rank=R,step=S (or rate=P), "
       "hang:rank=R or "
       "kill:rank=R; host=NAME "
       "in place of rank=R. Never a pass",
       true},
      {"stop-on-fault", "", "end the job at the first failure that it announces; with --strict, at a warning too"},
      {"keep-steps", "N",
       "the most step times to store; beyond it, summaries (268 million; 67 million on over 2,048 GPUs)"},
      {"dry-run", "", "print the plan and stop; needs no GPU"}};
  return training_flags() + flags + output_flags() + job_flags() + verdict_flags();
}

RunSpec run_spec(const Arguments& arguments) {
  // So that a dry run refuses what a real one would.
  output_spec(arguments);
  gemm_seconds(arguments);
  RunSpec spec{.job = job_spec(arguments),
               .workload = workload_request(arguments),
               .timing = timing_of(arguments),
               .memory_fraction = arguments.positive("memory-fraction", 1)};
  for (const std::string& text : arguments.texts("inject")) spec.drills.push_back(runtime::parse_drill(text));
  return spec;
}

}  // namespace gpuaccept::cli
