#include <cmath>

#include <nlohmann/json.hpp>

#include "reporting/render/formats.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json count_or_null(int count) { return count == 0 ? Json() : Json(count); }

Json json_of(const Check& check) {
  return {{"id", check.id},
          {"test", text_or_null(check.test)},
          {"status", name_of(check.status)},
          {"value", or_null(check.value)},
          {"threshold", or_null(check.threshold)},
          {"comparison", text_or_null(check.comparison)},
          {"unit", text_or_null(check.unit)},
          {"source", check.threshold ? Json(name_of(check.source)) : Json()},
          {"required", check.required},
          {"ranks", check.ranks()},
          {"hosts", check.hosts()},
          {"faults", check.faults},
          {"detail", check.detail},
          {"advice", check.advice}};
}

Json json_of(const Culprit& culprit) {
  return {{"kind", name_of(culprit.kind)},
          {"name", culprit.name},
          {"hosts", culprit.hosts},
          {"serial", text_or_null(serial_of(culprit))},
          {"checks", keys_of(culprit.checks)},
          {"effects", keys_of(culprit.effects)},
          {"status", name_of(culprit.status)},
          {"drain", culprit.is_drained()}};
}

Json json_of(const Node& node) {
  Json history = Json::array();
  for (const auto& [start_time, file, what, uneventful] : node.history)
    history.push_back({{"start_time", start_time}, {"file", file}, {"what", what}});
  return {{"name", node.name},       {"status", name_of(node.status)},    {"checks", node.checks},
          {"serials", node.serials}, {"soak_seconds", node.soak_seconds}, {"history", history}};
}

Json json_of(const Reliability& reliability) {
  constexpr double hour_seconds = 3600;
  Json by_cause = Json::object();
  for (const auto& [cause, count] : reliability.counts_by_cause()) by_cause[std::string(name_of(cause))] = count;
  Json interruptions = Json::array();
  for (const Interruption& each : reliability.interruptions) {
    interruptions.push_back({{"cause", name_of(each.cause)},
                             {"file", each.file},
                             {"start_time", each.start_time},
                             {"after_seconds", each.after_seconds},
                             {"hosts", each.hosts},
                             {"detail", each.detail}});
  }
  const std::optional<double> node_seconds_between = reliability.mean_node_seconds_between();
  return {{"seconds", reliability.seconds},
          {"node_hours", reliability.node_seconds / hour_seconds},
          {"soak_node_hours", reliability.soak_node_seconds / hour_seconds},
          {"unplanned_interruptions", reliability.unplanned()},
          {"mean_seconds_between_interruptions", or_null(reliability.mean_seconds_between())},
          {"mean_node_hours_between_interruptions",
           node_seconds_between ? Json(*node_seconds_between / hour_seconds) : Json()},
          {"interruptions_by_cause", by_cause},
          {"interruptions", interruptions}};
}

Json json_of(const Coverage& coverage) {
  return {{"largest_job_nodes", coverage.largest_job_nodes},
          {"soak_seconds", coverage.soak_seconds},
          {"checked_steps_per_gpu", coverage.checked_steps_per_gpu},
          {"ruled_out_fault_rate", or_null(coverage.ruled_out_fault_rate())}};
}

Json json_of(const RetestJob& retest) {
  return {{"hosts", retest.hosts},
          {"ranks_per_host", retest.ranks_per_host},
          {"files", retest.files},
          {"flags", retest.flags},
          {"time_limit_minutes", or_null(retest.time_limit_minutes)}};
}

Json json_of(const WaiverUse& waiver) {
  return {{"check", waiver.check},          {"part", waiver.part},
          {"reason", waiver.reason},        {"expires", text_or_null(waiver.expires)},
          {"state", name_of(waiver.state)}, {"faults", waiver.faults}};
}

/// The playbook's keys, and those without which this could be mistaken for a result of another workload.
Json result_keys(const TestFigures& test) {
  return {{"model", test.workload.model},
          {"world_size", test.world_size},
          {"batch_size_per_gpu", test.workload.batch_size_per_gpu},
          {"global_batch_size", std::int64_t{test.world_size} * test.workload.batch_size_per_gpu},
          {"total_time_seconds", test.total_seconds > 0 ? Json(test.total_seconds) : Json()},
          {"average_step_time_seconds", test.step_seconds},
          {"throughput_samples_per_second", test.samples_per_second},
          {"device", text_or_null(test.device)},
          {"backend", text_or_null(test.backend)},
          {"joules_per_sample", or_null(test.joules_per_sample)},
          {"gpu_name", text_or_null(test.gpu_name)},
          {"size", test.workload.size},
          {"precision", text_or_null(test.workload.precision)},
          {"seq_length", count_or_null(test.workload.seq_length)},
          {"num_classes", count_or_null(test.workload.num_classes)},
          {"layers", count_or_null(test.workload.layers)},
          {"shard", test.workload.shard},
          {"checked", test.workload.checked},
          {"shape_changes", text_or_null(test.workload.shape_changes)},
          {"accumulate", test.workload.accumulate},
          {"recompute", test.workload.recompute},
          {"expert_group", count_or_null(test.workload.expert_group)},
          {"shard_group", count_or_null(test.workload.shard_group)},
          {"dropped_share", or_null(test.dropped_share)},
          {"gradient_buckets", test.workload.gradient_buckets},
          {"attention", text_or_null(test.workload.attention)},
          {"attention_fallback", text_or_null(test.workload.attention_fallback)},
          {"tokens_per_second_per_gpu", or_null(test.tokens_per_second_per_gpu())},
          {"tflops_per_gpu", or_null(test.tflops)},
          {"share_of_peak", or_null(test.share_of_peak)},
          {"exposed_communication_seconds", or_null(test.exposed_communication_seconds)}};
}

Json json_of(const TestFigures& test) {
  Json row{{"test", test.name},
           {"groups", test.groups},
           {"repeats", test.repeats},
           {"scaling_efficiency", or_null(test.scaling_efficiency)}};
  row.update(result_keys(test));
  return row;
}

Json json_of(const Finding& finding) {
  return {{"id", finding.id},
          {"check", finding.check},
          {"status", name_of(finding.fails ? Status::fail : Status::warn)},
          {"count", finding.count},
          {"hosts", finding.hosts},
          {"ranks", finding.ranks},
          {"reporters", finding.reporters},
          {"parts", labels_of(finding.parts)},
          {"file", text_or_null(finding.file)},
          {"line_number", finding.line_number > 0 ? Json(finding.line_number) : Json()},
          {"line", text_or_null(finding.line)},
          {"cause", finding.cause},
          {"advice", finding.advice}};
}

Json json_of(const Difference& each) {
  return {{"kind", each.kind},
          {"what", each.what},
          {"old", text_or_null(each.before)},
          {"new", text_or_null(each.after)},
          {"parts", each.parts},
          {"worse", each.worse}};
}

Json json_of(const Movement& each) {
  return {{"what", each.what},
          {"part", text_or_null(each.part)},
          {"gpu_uuid", text_or_null(each.uuid)},
          {"old", each.before},
          {"new", each.after},
          {"unit", each.unit},
          {"change", each.change},
          {"noise", each.noise},
          {"worse", each.worse}};
}

Json json_of(const Replacement& change) {
  return {{"id", change.id},
          {"test", text_or_null(change.test)},
          {"status", name_of(change.before)},
          {"detail", change.detail},
          {"file", change.file},
          {"retest_file", change.retest_file},
          {"hosts", change.hosts},
          {"replaced", change.replaced},
          {"reason", change.reason}};
}

Json json_of(const LostTime& lost) {
  return {{"cause", name_of(lost.cause)},
          {"part", text_or_null(lost.part)},
          {"host", text_or_null(lost.host)},
          {"serial", text_or_null(lost.serial)},
          {"seconds", lost.seconds}};
}

Json json_of(const Term& term) {
  return {{"key", term.key},
          {"title", term.title},
          {"ordered", term.ordered},
          {"measured", text_or_null(term.measured)},
          {"state", name_of(term.state)},
          {"hosts", term.hosts}};
}

Json json_of(const Override& changed) {
  return {{"key", changed.key}, {"value", changed.value}, {"built_in", changed.built_in}};
}

Json json_of(const Input& input) {
  Json values = Json::object();
  for (const auto& [name, value] : input.values) {
    const bool whole = value && std::abs(*value) < 1e15 && *value == std::floor(*value);
    values[name] = whole ? Json(static_cast<std::int64_t>(*value)) : or_null(value);
  }
  return {{"file", input.file}, {"kind", input.kind}, {"values", values}};
}

Json json_of(const RunFigures& run) {
  return {{"cold", run.cold},
          {"seconds", run.seconds},
          {"process_seconds", run.process_seconds},
          {"exit_code", run.exit_code},
          {"end", name_of(run.end)},
          {"joules", or_null(run.joules)},
          {"energy_method", text_or_null(name_of(run.method))},
          {"mean_power_w", or_null(run.mean_power_w)},
          {"peak_power_w", or_null(run.peak_power_w)},
          {"peak_memory_bytes", or_null(run.peak_memory_bytes)},
          {"requested_clock_mhz", or_null(run.requested_clock_mhz)},
          {"clock_mhz", or_null(run.clock_mhz)},
          {"joules_per_sample", or_null(run.joules_per_sample)}};
}

Json json_of(const ClockFigures& clock) {
  return {{"requested_clock_mhz", or_null(clock.requested_clock_mhz)},
          {"clock_mhz", or_null(clock.clock_mhz)},
          {"warm_runs", clock.runs},
          {"seconds", clock.seconds},
          {"spread", or_null(clock.spread)},
          {"joules", or_null(clock.joules)},
          {"edp", or_null(clock.edp)},
          {"ed2p", or_null(clock.ed2p)},
          {"joules_per_sample", or_null(clock.joules_per_sample)}};
}

template <typename Item>
Json array_of(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(json_of(item));
  return array;
}

Json energy_keys(const EnergyFigures& figures) {
  return {{"subject", figures.subject},
          {"gpus", figures.gpus},
          {"runs", array_of(figures.runs)},
          {"cold_start_ratio", or_null(figures.cold_start_ratio)},
          {"clocks", array_of(figures.clocks)},
          {"best_clock_mhz", or_null(figures.best_clock_mhz)},
          {"least_energy_clock_mhz", or_null(figures.least_energy_clock_mhz)},
          {"least_edp_clock_mhz", or_null(figures.least_edp_clock_mhz)},
          {"least_ed2p_clock_mhz", or_null(figures.least_ed2p_clock_mhz)}};
}

/// One profile's keys stand at the top level, and several profiles in a list.
void add_energy_keys(Json& document, const std::vector<EnergyFigures>& profiles) {
  if (profiles.size() == 1) return document.update(energy_keys(profiles.front()));
  for (const EnergyFigures& figures : profiles) {
    Json profile{{"file", figures.file}};
    profile.update(energy_keys(figures));
    document["energy_profiles"].push_back(std::move(profile));
  }
}

Json verdict_or_null(std::optional<Outcome> outcome) { return outcome ? Json(name_of(*outcome)) : Json(); }

}  // namespace

std::string to_json(const RunFigures& run) { return json_of(run).dump(2) + "\n"; }

std::string to_json(const Verdict& verdict) {
  Json document{{"verdict", name_of(verdict.outcome)}, {"scope", name_of(verdict.scope)}};
  document["summary"] = text_or_null(summary_of(verdict));
  document["headline"] = verdict.headline;
  if (verdict.scope == Scope::acceptance && verdict.tests.size() == 1) document.update(result_keys(verdict.tests[0]));
  add_energy_keys(document, verdict.energy);
  document["checks"] = array_of(verdict.checks);
  document["culprits"] = array_of(verdict.culprits);
  document["nodes"] = array_of(verdict.nodes);
  document["coverage"] = verdict.coverage ? json_of(*verdict.coverage) : Json();
  document["terms"] = array_of(verdict.terms);
  document["waivers"] = array_of(verdict.waivers);
  document["findings"] = array_of(verdict.findings);
  document["inputs"] = array_of(verdict.inputs);
  document["tests"] = array_of(verdict.tests);
  const std::optional<Goodput>& goodput = verdict.goodput;
  document["goodput"] =
      goodput ? Json{{"share", goodput->share()}, {"seconds", goodput->seconds}, {"lost", array_of(goodput->lost)}}
              : Json();
  document["reliability"] = verdict.reliability ? json_of(*verdict.reliability) : Json();
  document["replacements"] = array_of(verdict.replacements);
  const DrainAdvice drain = drain_advice(verdict);
  document["exclude"] = text_or_null(drain.exclude);
  document["drain_commands"] = drain.commands;
  document["launcher"] = launcher_names.at(static_cast<std::size_t>(verdict.launcher));
  document["retests"] = array_of(verdict.retests);
  document["retest_commands"] = verdict.retest_commands;
  document["not_checked"] = verdict.not_checked;
  document["overrides"] = array_of(verdict.overrides);
  document["built_in_verdict"] = name_of(verdict.built_in_outcome.value_or(verdict.outcome));
  document["notes"] = verdict.notes;
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

std::string to_json(const SideBySide& table) {
  Json columns = Json::array();
  for (const SideBySide::Column& column : table.columns) {
    Json figures = Json::array();
    for (const auto& [what, figure] : column.figures)
      figures.push_back({{"what", what}, {"value", figure.value}, {"unit", figure.unit}});
    columns.push_back({{"file", column.file},
                       {"verdict", verdict_or_null(column.outcome)},
                       {"settings", column.settings},
                       {"measurements", figures}});
  }
  return Json{{"side_by_side", columns}}.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

std::string to_json(const Comparison& comparison) {
  const Json document{{"old_verdict", verdict_or_null(comparison.before)},
                      {"new_verdict", verdict_or_null(comparison.after)},
                      {"matched_devices", comparison.matched_gpus},
                      {"measurements", comparison.measurements},
                      {"differences", array_of(comparison.differences)},
                      {"movements", array_of(comparison.movements)},
                      {"not_compared", comparison.not_compared}};
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace gpuaccept::render
