#include "reporting/render/html/plain_words.hpp"

#include <array>

#include "reporting/render/html/markup.hpp"
#include "reporting/render/wording.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {
namespace {

constexpr auto words_of_checks = std::to_array<PlainWords>({
    {"gpu_present", "the presence of the GPUs", "a missing or shared GPU"},
    {"selftest", "the GPUs' arithmetic", "wrong results"},
    {"inventory", "parts and settings", "a faulty, missing or mismatched part"},
    {"host", "the nodes' own processors and memory", "a weak or badly set up processor or memory"},
    {"order", "the terms of the order", "less than was ordered"},
    {"representative", "a real workload at full size", "a trial run, which is not a real test"},
    {"completion", "a run to the end", "a crash or a hang"},
    {"set_aside", "the tests after its removal", "removal from the tests"},
    {"passthrough", "the virtual machines' set-up", "a badly set up virtual machine"},
    {"plan", "all the agreed tests", "tests that were left out"},
    {"coverage", "one job on nearly all the nodes together", "too few nodes in one job"},
    {"communication", "traffic between GPUs", "lost contact between GPUs"},
    {"energy", "power use", "irregular power use"},
    {"gpu_used", "the use of the GPU", "an unused GPU"},
    {"memory_released", "the release of memory", "memory that was not released"},
    {"clock_held", "a fixed GPU speed", "a GPU speed that did not hold"},
    {"throughput", "training speed", "slow training"},
    {"scaling_efficiency", "training on many GPUs at once", "GPUs that are slow together"},
    {"step_time", "training on many GPUs at once", "GPUs that are slow together"},
    {"stability", "the steadiness of training", "unsteady training"},
    {"step_drift", "the steadiness of training", "training that slows over time"},
    {"step_jitter", "the steadiness of training", "unsteady training"},
    {"goodput", "time lost in long runs", "lost training time"},
    {"slow_group", "training speed", "slow training"},
    {"input_consistency", "imported figures", "imported figures that disagree"},
    {"utilization", "how busy the GPUs are", "idle GPUs"},
    {"temperature", "cooling", "overheating"},
    {"hardware_errors", "hardware error counts", "errors in the hardware"},
    {"memory_growth", "memory use", "growing memory use"},
    {"transport", "the network's set-up", "a badly set up network"},
    {"fabric", "the links between GPUs", "a slow or faulty link"},
    {"nvlink_domain", "NVLink between nodes", "faulty NVLink between nodes"},
    {"bisection", "the network under full load", "too little network capacity"},
    {"collectives", "the speed of the whole network", "a slow network"},
    {"all_to_all", "traffic between all GPUs", "a network that some GPUs cannot use well"},
    {"straggler", "each GPU's speed", "a slow GPU"},
    {"stalls", "pauses of single GPUs", "a GPU that pauses"},
    {"clocks", "each GPU's speed", "a slow GPU"},
    {"floor", "each GPU's speed against a known figure", "GPU speed under, or without, a known figure"},
    {"integrity", "the correctness of results", "wrong results"},
    {"storage", "the file system", "a slow or faulty file system"},
    {"burn", "full electrical load", "wrong results under full load"},
    {"burn_formats", "every number format", "number formats that could not be tried"},
    {"burn_power", "full electrical load", "less than full power under load"},
});

/// The nodes that a signature is for; or with none, all of them.
std::set<std::string> nodes_to_speak_of(const Verdict& verdict) {
  std::set<std::string> accepted;
  std::set<std::string> all;
  for (const Node& node : verdict.nodes) {
    if (!node.history.empty()) all.insert(node.name);
    if (node.status <= Node::Status::waived) accepted.insert(node.name);
  }
  return accepted.empty() ? all : accepted;
}

/// How many of the nodes have a result of the check, good or bad.
std::size_t nodes_measured_by(std::string_view id, const Verdict& verdict, const std::set<std::string>& nodes) {
  std::set<std::string_view> measured;
  for (const PartResult& row : verdict.parts) {
    const bool is_a_result = row.status == Status::pass || falls_short(row.status);
    if (row.id != id || !is_a_result || row.replaced) continue;
    for (const std::string& host : row.hosts) {
      if (nodes.contains(host)) measured.insert(host);
    }
  }
  return measured.size();
}

std::string training_covered(const Verdict& verdict, const Coverage& coverage, std::size_t accepted) {
  std::set<std::string> models;
  for (const TestFigures& test : verdict.tests)
    models.insert((test.workload.size == "tiny" ? "tiny " : "") + clipped(test.workload.model, 20));
  if (models.empty()) return "No model was trained.";
  std::string trained = fmt::format("Training of AI models: {}.", short_list(to_vector(models), 4));
  if (accepted == 0) return trained;
  return fmt::format("{} The largest job had {} of the {}.", trained, grouped(coverage.largest_job_nodes),
                     counted(accepted, "accepted node"));
}

}  // namespace

const PlainWords* plain_words_for(std::string_view id) {
  const auto* const words = std::ranges::find(words_of_checks, id, &PlainWords::id);
  return words == words_of_checks.end() ? nullptr : words;
}

std::string some_nodes(const std::vector<std::string>& hosts, std::size_t most_bytes) {
  const std::vector<std::string> names = transformed(hosts, without_domain);
  const auto list_of = [&](std::size_t count) {
    return slurm_host_list({names.begin(), names.begin() + static_cast<std::ptrdiff_t>(count)});
  };
  if (const std::string whole = list_of(names.size()); whole.size() <= most_bytes) return whole;
  std::size_t shown = 1;
  while (shown < std::min(names.size(), most_bytes) && list_of(shown + 1).size() <= most_bytes) ++shown;
  // Hosts differ at the end of their names.
  std::string list = list_of(shown);
  if (list.size() > most_bytes) list = "…" + valid_utf8(list.substr(list.size() - most_bytes));
  return shown == names.size()
             ? list
             : fmt::format("{} and {} more", list, grouped(static_cast<double>(names.size() - shown)));
}

std::vector<std::string> what_was_covered(const Report& report) {
  constexpr std::array main_checks{"inventory", "straggler", "integrity", "temperature", "hardware_errors",
                                   "fabric",    "bisection", "burn",      "storage"};
  const Verdict& verdict = report.verdict;
  const Coverage coverage = verdict.coverage.value_or(Coverage{});
  const std::set<std::string> nodes = nodes_to_speak_of(verdict);
  const auto accepted = static_cast<std::size_t>(
      std::ranges::count_if(verdict.nodes, [](const Node& node) { return node.status <= Node::Status::waived; }));
  std::vector<std::string> on_all, on_some, on_none;
  for (const std::string_view id : main_checks) {
    const std::size_t measured = nodes_measured_by(id, verdict, nodes);
    const std::string subject(plain_words_for(id)->subject);
    if (measured == 0) on_none.push_back(subject);
    if (measured > 0 && measured == nodes.size()) on_all.push_back(subject);
    if (measured > 0 && measured < nodes.size())
      on_some.push_back(fmt::format("{} ({})", subject, counted(measured, "node")));
  }
  std::vector<std::string> lines;
  if (!on_all.empty())
    lines.push_back(fmt::format("On every {}node: {}.", accepted > 0 ? "accepted " : "", joined(on_all, ", ")));
  if (!on_some.empty()) lines.push_back(fmt::format("On some only: {}.", joined(on_some, ", ")));
  lines.push_back(training_covered(verdict, coverage, accepted));
  if (coverage.soak_seconds > 0)
    lines.back() += fmt::format(" Each has had an endurance test of {}.", duration_of(coverage.soak_seconds));
  if (coverage.soak_seconds == 0 && accepted > 0) on_none.emplace_back("endurance");
  if (coverage.checked_steps_per_gpu > 0) {
    lines.back() += fmt::format(" Each GPU's arithmetic was compared in {}.",
                                counted(static_cast<std::size_t>(coverage.checked_steps_per_gpu), "training step"));
  } else {
    on_none.emplace_back("rare wrong results in training");
  }
  on_none.emplace_back("the owner's own software and data");
  lines.push_back(fmt::format("Not covered: {}.", joined(on_none, ", ")));
  return lines;
}

}  // namespace gpuaccept::render
