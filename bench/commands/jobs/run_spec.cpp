#include <algorithm>
#include <limits>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/jobs/job_flags.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::cli {
namespace {

/// The one of `all` that the flag names.
template <typename Choices, typename Name>
auto chosen(const Arguments& arguments, const std::string& flag, const Choices& all, const Name& name_of_choice) {
  const auto names = each_of(all, [&](const auto& choice) { return std::string(name_of_choice(choice)); });
  const std::optional<std::string> name = arguments.choice(flag, names);
  return name ? std::optional(all[std::ranges::find(names, *name) - names.begin()]) : std::nullopt;
}

training::WorkloadRequest workload_request(const Arguments& arguments) {
  training::WorkloadRequest request{
      .model = chosen(arguments, "model", models::all_models(), [](const models::Model& model) { return model.name; })
                   .value_or(models::resnet50()),
      .batch = arguments.integer("batch-size", 1, 16384),
      .seq_length = arguments.integer("seq-length", 1, 16384),
      .classes = arguments.integer("num-classes", 2, 1'000'000),
      .precision = chosen(arguments, "precision", models::all_precisions,
                          [](models::Precision precision) { return name_of(precision); }),
      .fixed_batch = arguments.has("fixed-batch")};
  if (const auto size = arguments.choice("size", {"full", "tiny"})) request.tiny = size == "tiny";
  request.narrow_buckets = arguments.choice("gradient-buckets", {"fp32", "bf16"}) == "bf16";
  request.learning_rate = arguments.positive("learning-rate", 100).value_or(request.learning_rate);
  request.seed = arguments.integer("seed", 0, std::numeric_limits<std::int64_t>::max()).value_or(0);
  if (request.seq_length && request.model.full.seq_length == 0) {
    throw InputError("--seq-length does not apply to " + request.model.name + "; try --model transformer");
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
  return timing;
}

}  // namespace

Flags training_flags() {
  return {{"model", "resnet50|transformer|lstm", "(resnet50)"},
          {"size", "full|tiny", "(full on GPUs, tiny on CPUs)"},
          {"batch-size", "N", "per GPU (64, or 32 for transformer; less on small cards)"},
          {"seq-length", "N", "tokens in each sample (512 for transformer, 128 for lstm)"},
          {"num-classes", "N", "classes, or words in the vocabulary (1000)"},
          {"precision", "fp32|tf32|bf16|fp16", "(tf32 for resnet50, else bf16; fp16 before Ampere)"},
          {"gradient-buckets", "fp32|bf16",
           "what GPUs all-reduce; bf16 halves the traffic, so it tests the network less (fp32)"},
          {"learning-rate", "RATE", "(0.01)"},
          {"seed", "N", "of the weights and the data (0)"},
          {"fixed-batch", "", "train on one batch, so that the loss must fall"},
          {"warmup-iterations", "N", "steps before any are timed (50)"},
          {"active-iterations", "N", "timed steps in each repeat (100, or enough for 2 s on a faster GPU)"},
          {"duration", "90s|15m|24h", "timed steps to fill this time, shared among the repeats"},
          {"repeats", "N", "(3)"}};
}

Flags run_flags() {
  const Flags flags{
      {"memory-fraction", "F", "the most of a GPU's memory that the run may take"},
      {"inject", "DRILL",
       "a fault on purpose: slow:rank=R,factor=F, corrupt:rank=R, hang:rank=R or kill:rank=R. Never a pass", true},
      {"dry-run", "", "print the plan and stop; needs no GPU"}};
  return training_flags() + flags + output_flags() + job_flags() + verdict_flags();
}

RunSpec run_spec(const Arguments& arguments) {
  RunSpec spec{.job = job_spec(arguments),
               .workload = workload_request(arguments),
               .timing = timing_of(arguments),
               .memory_fraction = arguments.positive("memory-fraction", 1)};
  for (const std::string& text : arguments.texts("inject")) spec.drills.push_back(runtime::parse_drill(text));
  return spec;
}

}  // namespace gpuaccept::cli
