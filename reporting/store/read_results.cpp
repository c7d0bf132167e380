#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include "reporting/store/collectives_group.hpp"
#include "reporting/store/energy_group.hpp"
#include "reporting/store/hdf5_reader.hpp"
#include "reporting/store/inventory_group.hpp"
#include "reporting/store/probe_groups.hpp"
#include "reporting/store/results_file.hpp"
#include "reporting/store/schema.hpp"
#include "reporting/store/telemetry_groups.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::store {
namespace {

/// The most ranks, events or variables in a file. A record takes far more memory than its cell on disk.
constexpr std::size_t most_records = 1'000'000;

std::size_t count_records(const h5::Reader& group, const std::string& name) {
  const std::size_t count = group.shape(name, 1)[0];
  if (count > most_records) group.refuse(name, fmt::format("has {} entries; the limit is {}", count, most_records));
  return count;
}

Provenance read_provenance(const h5::Reader& root) {
  Provenance provenance{.command = root.text_attribute("command"),
                        .command_line = root.text_attribute("command_line"),
                        .start_time = root.text_attribute("start_time"),
                        .job_id = root.text_attribute("job_id")};
  for (const std::string& name : root.attribute_names()) {
    if (name.starts_with(version_prefix)) {
      provenance.versions[name.substr(version_prefix.size())] = root.text_attribute(name);
    } else if (name.starts_with(path_prefix)) {
      provenance.library_paths[name.substr(path_prefix.size())] = root.text_attribute(name);
    }
  }
  const h5::Reader group = root.group("environment");
  const std::size_t count = count_records(group, "name");
  const auto names = group.dataset<std::string>("name", {count});
  const auto values = group.dataset<std::string>("value", {count});
  for (std::size_t i = 0; i < count; ++i) provenance.environment[names[i]] = values[i];
  return provenance;
}

std::vector<Rank> read_ranks(const h5::Reader& group) {
  std::vector<Rank> ranks(count_records(group, "host"));
  if (ranks.empty()) group.refuse("host", "lists no rank");
  group.column("host", ranks, &Rank::host);
  group.column("local_rank", ranks, &Rank::local_rank);
  group.column("device", ranks, &Rank::device);
  group.column("no_gpu_reason", ranks, &Rank::no_gpu_reason);
  group.column("gpu_name", ranks, &Rank::gpu_name);
  group.column("gpu_uuid", ranks, &Rank::gpu_uuid);
  group.column("pci_address", ranks, &Rank::pci_address);
  group.column("serial", ranks, &Rank::serial);
  group.column("memory_bytes", ranks, &Rank::memory_bytes);
  group.column("compute_capability", ranks, &Rank::compute_capability);
  group.column("cpu_set", ranks, &Rank::cpu_set);
  if (group.has("shares_gpu")) {
    const auto shares = group.dataset<int>("shares_gpu", {ranks.size()});
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) ranks[rank].shares_gpu = shares[rank] != 0;
  }
  return ranks;
}

std::vector<Event> read_events(const h5::Reader& group, std::size_t job_ranks) {
  std::vector<Event> events(count_records(group, "kind"));
  group.column("rank", events, &Event::rank);
  group.column("host", events, &Event::host);
  group.column("time_seconds", events, &Event::time_seconds);
  group.column("message", events, &Event::message);
  const auto kinds = group.dataset<std::string>("kind", {events.size()});
  for (std::size_t i = 0; i < events.size(); ++i) {
    // An unknown kind may well be a fault, so it is not skipped.
    const auto known = std::ranges::find(event_kind_names, kinds[i]);
    if (known == event_kind_names.end()) group.refuse("kind", fmt::format("holds the unknown '{:.40}'", kinds[i]));
    events[i].kind = static_cast<EventKind>(known - event_kind_names.begin());
    if (events[i].rank < -1 || events[i].rank >= static_cast<int>(job_ranks)) {
      group.refuse("rank", fmt::format("names rank {} in a job of {}", events[i].rank, job_ranks));
    }
  }
  return events;
}

Workload read_workload(const h5::Reader& group) {
  Workload workload{
      .model = group.text_attribute("model"),
      .size = group.text_attribute("size"),
      .precision = group.text_attribute("precision"),
      .batch_size_per_gpu = group.attribute<int>("batch_size_per_gpu"),
      .seq_length = group.attribute<int>("seq_length"),
      .num_classes = group.attribute<int>("num_classes"),
      .default_batch_size = group.attribute<int>("default_batch_size"),
      .default_shape = group.flag_attribute("default_shape"),
      .default_precision = group.flag_attribute("default_precision"),
      .learning_rate = group.attribute<double>("learning_rate"),
      .seed = group.attribute<std::uint64_t>("seed"),
      .fixed_batch = group.flag_attribute("fixed_batch"),
      .gradient_buckets = group.has_attribute("gradient_buckets") ? group.text_attribute("gradient_buckets") : "fp32"};
  if (group.has_attribute("attention")) {
    workload.attention = group.text_attribute("attention");
    workload.attention_fallback = group.text_attribute("attention_fallback");
  }
  if (workload.batch_size_per_gpu < 1) group.refuse("batch_size_per_gpu", "is not above 0");
  return workload;
}

std::vector<int> read_test_ranks(const h5::Reader& group, std::size_t job_ranks) {
  auto ranks = group.dataset<int>("rank", {count_records(group, "rank")});
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (ranks.empty() || distinct.size() != ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= static_cast<int>(job_ranks)) {
    group.refuse("rank", fmt::format("must list distinct ranks of the job's {}", job_ranks));
  }
  return ranks;
}

int read_group_count(const h5::Reader& group, std::size_t ranks) {
  const int world_size = group.attribute<int>("world_size");
  const std::vector<int> group_of = group.dataset<int>("group", {ranks});
  bool agree = world_size > 0 && ranks % world_size == 0;
  for (std::size_t place = 0; agree && place < ranks; ++place) {
    agree = group_of[place] == static_cast<int>(place) / world_size;
  }
  if (!agree) group.refuse("world_size", fmt::format("disagrees with the test's {} ranks and their groups", ranks));
  return group_of.back() + 1;
}

PlanRecord read_plan(const h5::Reader& group) {
  PlanRecord plan{group.text_attribute("name"), group.text_attribute("toml"),
                  std::vector<PlannedTest>(count_records(group, "test"))};
  group.column("test", plan.tests, &PlannedTest::name);
  group.column("row", plan.tests, &PlannedTest::row);
  group.column("unfit", plan.tests, &PlannedTest::unfit);
  group.column("seconds", plan.tests, &PlannedTest::seconds);
  return plan;
}

/// NaN and 0 are left for the rules, which count them as steps without a measurement.
std::vector<float> read_durations(const h5::Reader& group, const std::string& name, const h5::Shape& shape) {
  auto seconds = group.dataset<float>(name, shape);
  if (std::ranges::any_of(seconds, [](float value) { return value < 0 || std::isinf(value); })) {
    group.refuse(name, "holds a negative or infinite time");
  }
  return seconds;
}

TrainingTest read_test(const h5::Reader& group, const std::string& name, std::size_t job_ranks) {
  TrainingTest test{.name = name,
                    .workload = read_workload(group),
                    .backend = group.text_attribute("backend"),
                    .parameters = group.attribute<std::int64_t>("parameters"),
                    .flops_per_step = group.attribute<double>("flops_per_step"),
                    .ranks = read_test_ranks(group, job_ranks)};
  const std::size_t ranks = test.ranks.size();
  test.groups = read_group_count(group, ranks);
  const std::size_t repeats = count_records(group, "steps_planned");
  const std::size_t steps = group.shape("step_seconds", 3)[2];
  test.steps_planned = group.dataset<std::int64_t>("steps_planned", {repeats});
  test.steps_run = group.dataset<std::int64_t>("steps_run", {repeats});
  for (const std::int64_t run : test.steps_run) {
    if (run < 0 || run > static_cast<std::int64_t>(steps)) {
      group.refuse("steps_run", fmt::format("counts {} steps where {} are stored", run, steps));
    }
  }
  test.step_seconds = read_durations(group, "step_seconds", {repeats, ranks, steps});
  test.loss = group.dataset<float>("loss", {repeats, ranks, steps});
  test.solo_step_seconds = read_durations(group, "solo_step_seconds", {ranks, group.shape("solo_step_seconds", 2)[1]});
  test.repeat_start_seconds = group.dataset<double>("repeat_start_seconds", {repeats, ranks});
  test.repeat_end_seconds = group.dataset<double>("repeat_end_seconds", {repeats, ranks});
  return test;
}

std::vector<TrainingTest> read_training(const h5::Reader& training, std::size_t job_ranks) {
  std::multimap<int, TrainingTest> by_position;
  for (const std::string& name : training.members()) {
    const h5::Reader group = training.group(name);
    by_position.emplace(group.attribute<int>("position"), read_test(group, name, job_ranks));
  }
  std::vector<TrainingTest> tests;
  tests.reserve(by_position.size());
  for (auto& [position, test] : by_position) tests.push_back(std::move(test));
  return tests;
}

void require_our_schema(const h5::Reader& root, const std::string& name) {
  if (!root.has_attribute("format") || root.text_attribute("format") != format_name) {
    throw InputError(name + " is an HDF5 file, but not gpuaccept's: its 'format' attribute does not say so");
  }
  const auto version = root.attribute<double>("schema_version");
  if (version > schema_version) {
    throw InputError(fmt::format("{} has schema version {}, which is newer than this program's {}; upgrade gpuaccept",
                                 name, version, schema_version));
  }
  if (version != schema_version) root.refuse("schema_version", fmt::format("is {}, which never existed", version));
}

ResultsFile read_opened(const std::string& name, const h5::Handle& access, const char* path) {
  try {
    const h5::Handle file(H5Fopen(path, H5F_ACC_RDONLY, access), "opening");
    const h5::Reader root(file);
    require_our_schema(root, name);
    Results results{.provenance = read_provenance(root),
                    .ranks = read_ranks(root.group("ranks")),
                    .complete = root.flag_attribute("complete")};
    results.training = read_training(root.group("training"), results.ranks.size());
    results.probes = read_probes(root, results.ranks.size());
    results.events = read_events(root.group("events"), results.ranks.size());
    if (results.from_accept()) results.plan = read_plan(root.group("plan"));
    results.inventory = read_inventory(root);
    read_collectives(root, results);
    read_energy(root, results);
    read_telemetry_groups(root, results);
    const h5::Reader policy = root.group("policy");
    JournalMark journal;
    if (root.has_attribute("journal_bytes")) {
      journal = {root.attribute<std::uint64_t>("journal_id"), root.attribute<std::uint64_t>("journal_bytes")};
    }
    return {
        std::move(results), {policy.text_attribute("policy_toml"), policy.text_attribute("baseline_toml")}, journal};
  } catch (const h5::Error& error) {
    throw InputError(fmt::format("{} is damaged or truncated: {}", name, error.what()));
  } catch (const std::bad_alloc&) {
    throw InputError(name + " holds more than fits in memory; if it is compressed, expand it with h5repack -f NONE");
  }
}

}  // namespace

ResultsFile read_results(const std::filesystem::path& path) {
  return read_opened(path.string(), h5::file_access(), path.c_str());
}

ResultsFile read_results_image(std::string_view bytes, const std::string& name) {
  const h5::Handle access = h5::file_access();
  constexpr std::size_t growth_bytes = 65536;
  h5::checked(H5Pset_fapl_core(access, growth_bytes, false), name);
  // The library copies the bytes. It demands a file name too, and one that no file has.
  h5::checked(H5Pset_file_image(access, const_cast<char*>(bytes.data()), bytes.size()), name);
  return read_opened(name, access, "/dev/null/image");
}

}  // namespace gpuaccept::store
