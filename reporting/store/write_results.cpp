#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/store/collectives_group.hpp"
#include "reporting/store/energy_group.hpp"
#include "reporting/store/hdf5_writer.hpp"
#include "reporting/store/inventory_group.hpp"
#include "reporting/store/probe_groups.hpp"
#include "reporting/store/results_file.hpp"
#include "reporting/store/schema.hpp"
#include "reporting/store/telemetry_groups.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::store {
namespace {

void write_provenance(const h5::Writer& root, const Provenance& provenance) {
  root.attribute("command", provenance.command);
  root.attribute("command_line", provenance.command_line);
  root.attribute("start_time", provenance.start_time);
  root.attribute("job_id", provenance.job_id);
  for (const auto& [name, version] : provenance.versions) root.attribute(std::string(version_prefix) + name, version);
  for (const auto& [name, path] : provenance.library_paths) root.attribute(std::string(path_prefix) + name, path);

  using Variable = std::pair<std::string, std::string>;
  const std::vector<Variable> variables(provenance.environment.begin(), provenance.environment.end());
  h5::Writer group = root.group("environment");
  group.axis("variable", variables.size());
  group.column("name", variables, &Variable::first, "variable");
  group.column("value", variables, &Variable::second, "variable");
}

void write_ranks(h5::Writer group, const std::vector<Rank>& ranks) {
  group.axis("rank", ranks.size());
  group.column("host", ranks, &Rank::host, "rank");
  group.column("local_rank", ranks, &Rank::local_rank, "rank");
  group.column("device", ranks, &Rank::device, "rank");
  group.column("no_gpu_reason", ranks, &Rank::no_gpu_reason, "rank");
  group.column("gpu_name", ranks, &Rank::gpu_name, "rank");
  group.column("gpu_uuid", ranks, &Rank::gpu_uuid, "rank");
  group.column("pci_address", ranks, &Rank::pci_address, "rank");
  group.column("serial", ranks, &Rank::serial, "rank");
  group.column("memory_bytes", ranks, &Rank::memory_bytes, "rank", "byte");
  group.column("compute_capability", ranks, &Rank::compute_capability, "rank");
  group.column("cpu_set", ranks, &Rank::cpu_set, "rank");
  group.column(
      "shares_gpu", ranks, [](const Rank& rank) { return rank.shares_gpu ? 1 : 0; }, "rank");
}

void write_workload(const h5::Writer& group, const Workload& workload) {
  group.attribute("model", workload.model);
  group.attribute("size", workload.size);
  group.attribute("precision", workload.precision);
  group.attribute("batch_size_per_gpu", workload.batch_size_per_gpu);
  group.attribute("seq_length", workload.seq_length);
  group.attribute("num_classes", workload.num_classes);
  group.attribute("default_batch_size", workload.default_batch_size);
  group.attribute("default_shape", workload.default_shape);
  group.attribute("default_precision", workload.default_precision);
  group.attribute("learning_rate", workload.learning_rate);
  group.attribute("seed", workload.seed);
  group.attribute("fixed_batch", workload.fixed_batch);
  group.attribute("gradient_buckets", workload.gradient_buckets);
  group.attribute("attention", workload.attention);
  group.attribute("attention_fallback", workload.attention_fallback);
}

void write_test(h5::Writer group, const TrainingTest& test, int position) {
  write_workload(group, test.workload);
  group.attribute("position", position);
  group.attribute("world_size", test.world_size());
  group.attribute("backend", test.backend);
  group.attribute("parameters", test.parameters);
  group.attribute("flops_per_step", test.flops_per_step);
  group.axis("repeat", test.repeats());
  group.axis("rank", test.ranks);
  group.axis("step", test.steps());
  group.axis("solo_step", test.solo_steps());
  std::vector<int> group_of(test.ranks.size());
  for (std::size_t place = 0; place < group_of.size(); ++place)
    group_of[place] = static_cast<int>(place) / test.world_size();
  group.dataset("group", group_of, {"rank"});
  group.dataset("steps_planned", test.steps_planned, {"repeat"});
  group.dataset("steps_run", test.steps_run, {"repeat"});
  group.dataset("step_seconds", test.step_seconds, {"repeat", "rank", "step"}, "s");
  group.dataset("loss", test.loss, {"repeat", "rank", "step"});
  group.dataset("solo_step_seconds", test.solo_step_seconds, {"rank", "solo_step"}, "s");
  group.dataset("repeat_start_seconds", test.repeat_start_seconds, {"repeat", "rank"}, "s");
  group.dataset("repeat_end_seconds", test.repeat_end_seconds, {"repeat", "rank"}, "s");
}

void write_plan(h5::Writer group, const PlanRecord& plan) {
  group.attribute("name", plan.name);
  group.attribute("toml", plan.toml);
  group.axis("entry", plan.tests.size());
  group.column("test", plan.tests, &PlannedTest::name, "entry");
  group.column("row", plan.tests, &PlannedTest::row, "entry");
  group.column("unfit", plan.tests, &PlannedTest::unfit, "entry");
  group.column("seconds", plan.tests, &PlannedTest::seconds, "entry", "s");
}

void write_events(h5::Writer group, const std::vector<Event>& events) {
  const auto kind = [](const Event& event) {
    return std::string(event_kind_names.at(static_cast<std::size_t>(event.kind)));
  };
  group.axis("event", events.size());
  group.column("kind", events, kind, "event");
  group.column("rank", events, &Event::rank, "event");
  group.column("host", events, &Event::host, "event");
  group.column("time_seconds", events, &Event::time_seconds, "event", "s");
  group.column("message", events, &Event::message, "event");
}

void write_checks(h5::Writer& group, const std::vector<Check>& checks) {
  const auto column = [&](const std::string& name, auto field) { group.column(name, checks, field, "check"); };
  group.axis("check", checks.size());
  column("id", &Check::id);
  column("test", &Check::test);
  column("status", [](const Check& check) { return std::string(name_of(check.status)); });
  column("value", [](const Check& check) { return check.value.value_or(NAN); });
  column("threshold", [](const Check& check) { return check.threshold.value_or(NAN); });
  column("hosts", [](const Check& check) { return fmt::format("{}", fmt::join(check.hosts, ",")); });
  column("detail", &Check::detail);
  column("advice", &Check::advice);
}

enum class Opening { create, append };

void write_to(const PendingFile& pending, Opening opening, const std::function<void(const h5::Writer&)>& write) {
  try {
    const h5::Handle access = h5::file_access();
    // The 1.10 format has a checksum on every structure, and newer libraries must not go past it.
    h5::checked(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), "format version");
    const char* path = pending.path().c_str();
    h5::Handle file(opening == Opening::create ? H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access)
                                               : H5Fopen(path, H5F_ACC_RDWR, access),
                    "opening");
    write(h5::Writer(file, "/"));
    h5::checked(H5Fclose(file.release()), "closing");
  } catch (const h5::Error& error) {
    throw InputError(fmt::format("cannot write {}: {}", pending.destination().string(), error.what()));
  }
}

}  // namespace

void write_results(const PendingFile& file, const Results& results, const StoredCriteria& criteria,
                   const JournalMark& journal) {
  write_to(file, Opening::create, [&](const h5::Writer& root) {
    root.attribute("format", std::string(format_name));
    root.attribute("schema_version", schema_version);
    root.attribute("complete", results.complete);
    if (journal.bytes > 0) {
      root.attribute("journal_id", journal.id);
      root.attribute("journal_bytes", journal.bytes);
    }
    write_provenance(root, results.provenance);
    write_ranks(root.group("ranks"), results.ranks);
    write_probes(root, results.probes);
    write_events(root.group("events"), results.events);
    if (results.from_accept()) write_plan(root.group("plan"), results.plan);
    write_inventory(root, results.inventory);
    write_collectives(root, results);
    write_energy(root, results);
    write_telemetry_groups(root, results);

    const h5::Writer training = root.group("training");
    int position = 0;
    for (const TrainingTest& test : results.training) write_test(training.group(test.name), test, position++);

    const h5::Writer policy = root.group("policy");
    policy.attribute("policy_toml", criteria.policy);
    policy.attribute("baseline_toml", criteria.baseline);
  });
}

void write_verdict(const PendingFile& file, const Verdict& verdict, const std::string& json) {
  write_to(file, Opening::append, [&](const h5::Writer& root) {
    h5::Writer group = root.group("verdict");
    group.attribute("verdict", std::string(name_of(verdict.outcome)));
    group.attribute("scope", std::string(name_of(verdict.scope)));
    group.attribute("json", json);
    write_checks(group, verdict.checks);
  });
}

}  // namespace gpuaccept::store
