#include "reporting/store/probe_groups.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/format.h>

namespace gpuaccept::store {
namespace {

/// The number keeps the groups in the order of their making.
std::string numbered(std::size_t position, const std::string& name) { return fmt::format("{:05}-{}", position, name); }

void write_probe_round(h5::Writer group, const ProbeRound& round) {
  group.attribute("probe", round.probe);
  group.attribute("test", round.test);
  group.attribute("size", round.size);
  group.attribute("retest", round.retest);
  group.attribute("work", round.work);
  group.attribute("work_units", std::string(find_probe(round.probe)->work_units));
  group.attribute("start_seconds", round.start_seconds);
  group.attribute("end_seconds", round.end_seconds);
  group.axis("rank", round.ranks);
  group.axis("sample", round.samples());
  group.dataset("peer", round.peers, {"rank"});
  group.dataset("seconds", round.seconds, {"rank", "sample"}, "s");
}

void write_digests(h5::Writer group, const DigestRound& round) {
  group.attribute("subject", round.subject);
  group.attribute("test", round.test);
  group.attribute("time_seconds", round.time_seconds);
  group.axis("rank", round.ranks);
  group.dataset("kind", round.kinds, {"rank"});
  group.dataset("value", round.values, {"rank"});
}

std::vector<int> read_ranks_of_round(const h5::Reader& group, std::size_t job_ranks) {
  const std::size_t count = group.shape("rank", 1)[0];
  if (count <= job_ranks) {
    std::vector<int> ranks = group.dataset<int>("rank", {count});
    const std::set<int> distinct(ranks.begin(), ranks.end());
    if (count > 0 && distinct.size() == count && *distinct.begin() >= 0 &&
        *distinct.rbegin() < static_cast<int>(job_ranks)) {
      return ranks;
    }
  }
  group.refuse("rank", fmt::format("must list distinct ranks of the job's {}", job_ranks));
}

ProbeRound read_probe_round(const h5::Reader& group, std::size_t job_ranks) {
  ProbeRound round{.probe = group.text_attribute("probe"),
                   .test = group.text_attribute("test"),
                   .size = group.text_attribute("size"),
                   .retest = group.attribute<int>("retest"),
                   .work = group.attribute<double>("work"),
                   .start_seconds = group.attribute<double>("start_seconds"),
                   .end_seconds = group.attribute<double>("end_seconds"),
                   .ranks = read_ranks_of_round(group, job_ranks)};
  if (find_probe(round.probe) == nullptr) group.refuse("probe", fmt::format("is the unknown '{:.40}'", round.probe));
  if (round.size != "full" && round.size != "tiny") group.refuse("size", "is neither full nor tiny");
  if (round.retest < 0) group.refuse("retest", "is negative");
  if (!(round.work >= 1 && round.work < 1e30)) group.refuse("work", "is not a number from 1 to 1e30");
  round.peers = group.dataset<int>("peer", {round.ranks.size()});
  round.seconds = group.dataset<float>("seconds", {round.ranks.size(), group.shape("seconds", 2)[1]});
  if (std::ranges::any_of(round.seconds, [](float value) { return value < 0 || std::isinf(value); })) {
    group.refuse("seconds", "holds a negative or infinite time");
  }
  return round;
}

DigestRound read_digests(const h5::Reader& group, std::size_t job_ranks) {
  DigestRound round{.subject = group.text_attribute("subject"),
                    .test = group.text_attribute("test"),
                    .time_seconds = group.attribute<double>("time_seconds"),
                    .ranks = read_ranks_of_round(group, job_ranks)};
  if (round.subject != probe::weights && round.subject != probe::fingerprint) {
    group.refuse("subject", fmt::format("is the unknown '{:.40}'", round.subject));
  }
  round.kinds = group.dataset<std::string>("kind", {round.ranks.size()});
  round.values = group.dataset<std::uint64_t>("value", {round.ranks.size()});
  return round;
}

template <typename Round>
std::vector<Round> read_numbered(const h5::Reader& parent, std::size_t job_ranks,
                                 Round (*read)(const h5::Reader&, std::size_t)) {
  std::vector<std::string> names = parent.members();
  std::ranges::sort(names);
  std::vector<Round> rounds;
  rounds.reserve(names.size());
  for (const std::string& name : names) rounds.push_back(read(parent.group(name), job_ranks));
  return rounds;
}

/// With only their `rank` filled in.
template <typename Record>
std::vector<Record> read_ranked_records(const h5::Reader& group, std::size_t job_ranks) {
  constexpr std::size_t most_entries = 1'000'000;
  const std::size_t count = group.shape("rank", 1)[0];
  if (count > most_entries) group.refuse("rank", fmt::format("has {} entries; the limit is {}", count, most_entries));
  std::vector<Record> records(count);
  group.column("rank", records, &Record::rank);
  for (const Record& record : records) {
    if (record.rank >= 0 && record.rank < static_cast<int>(job_ranks)) continue;
    group.refuse("rank", fmt::format("names rank {} in a job of {}", record.rank, job_ranks));
  }
  return records;
}

}  // namespace

void write_probes(const h5::Writer& root, const Probes& probes) {
  if (probes == Probes{}) return;
  const h5::Writer group = root.group("probes");
  const h5::Writer timings = group.group("timings");
  for (std::size_t i = 0; i < probes.rounds.size(); ++i) {
    write_probe_round(timings.group(numbered(i, probes.rounds[i].probe)), probes.rounds[i]);
  }
  const h5::Writer digests = group.group("digests");
  for (std::size_t i = 0; i < probes.digests.size(); ++i) {
    write_digests(digests.group(numbered(i, probes.digests[i].subject)), probes.digests[i]);
  }

  h5::Writer pattern = group.group("memory_pattern");
  pattern.axis("entry", probes.memory_tests.size());
  pattern.column("rank", probes.memory_tests, &MemoryTest::rank, "entry");
  pattern.column("bytes", probes.memory_tests, &MemoryTest::bytes, "entry", "byte");
  pattern.column("wrong_words", probes.memory_tests, &MemoryTest::wrong_words, "entry");

  h5::Writer omitted = group.group("omitted");
  omitted.axis("entry", probes.omissions.size());
  omitted.column("rank", probes.omissions, &Omission::rank, "entry");
  omitted.column("probe", probes.omissions, &Omission::probe, "entry");
  omitted.column("reason", probes.omissions, &Omission::reason, "entry");

  h5::Writer copies = group.group("copies");
  copies.axis("entry", probes.copy_tests.size());
  copies.column("probe", probes.copy_tests, &CopyTest::probe, "entry");
  copies.column("rank", probes.copy_tests, &CopyTest::rank, "entry");
  copies.column("sender", probes.copy_tests, &CopyTest::sender, "entry");
  copies.column("bytes", probes.copy_tests, &CopyTest::bytes, "entry", "byte");
  copies.column("wrong_words", probes.copy_tests, &CopyTest::wrong_words, "entry");

  h5::Writer tuning = group.group("tuning");
  tuning.axis("entry", probes.tuning_tests.size());
  tuning.column("rank", probes.tuning_tests, &TuningTest::rank, "entry");
  tuning.column("work", probes.tuning_tests, &TuningTest::work, "entry");
  tuning.column("result", probes.tuning_tests, &TuningTest::result, "entry");
  tuning.column("error", probes.tuning_tests, &TuningTest::error, "entry");
  tuning.column("tolerance", probes.tuning_tests, &TuningTest::tolerance, "entry");
}

Probes read_probes(const h5::Reader& root, std::size_t job_ranks) {
  if (!root.has("probes")) return {};
  const h5::Reader group = root.group("probes");
  const h5::Reader pattern = group.group("memory_pattern");
  const h5::Reader omitted = group.group("omitted");
  Probes probes{.rounds = read_numbered(group.group("timings"), job_ranks, read_probe_round),
                .digests = read_numbered(group.group("digests"), job_ranks, read_digests),
                .memory_tests = read_ranked_records<MemoryTest>(pattern, job_ranks),
                .omissions = read_ranked_records<Omission>(omitted, job_ranks)};
  pattern.column("bytes", probes.memory_tests, &MemoryTest::bytes);
  pattern.column("wrong_words", probes.memory_tests, &MemoryTest::wrong_words);
  omitted.column("probe", probes.omissions, &Omission::probe);
  omitted.column("reason", probes.omissions, &Omission::reason);
  if (group.has("copies")) {
    const h5::Reader copies = group.group("copies");
    probes.copy_tests = read_ranked_records<CopyTest>(copies, job_ranks);
    copies.column("probe", probes.copy_tests, &CopyTest::probe);
    copies.column("sender", probes.copy_tests, &CopyTest::sender);
    copies.column("bytes", probes.copy_tests, &CopyTest::bytes);
    copies.column("wrong_words", probes.copy_tests, &CopyTest::wrong_words);
    for (const CopyTest& test : probes.copy_tests) {
      if (test.sender >= -1 && test.sender < static_cast<int>(job_ranks)) continue;
      copies.refuse("sender", fmt::format("names rank {} in a job of {}", test.sender, job_ranks));
    }
  }
  if (group.has("tuning")) {
    const h5::Reader tuning = group.group("tuning");
    probes.tuning_tests = read_ranked_records<TuningTest>(tuning, job_ranks);
    tuning.column("work", probes.tuning_tests, &TuningTest::work);
    tuning.column("result", probes.tuning_tests, &TuningTest::result);
    tuning.column("error", probes.tuning_tests, &TuningTest::error);
    tuning.column("tolerance", probes.tuning_tests, &TuningTest::tolerance);
  }
  return probes;
}

}  // namespace gpuaccept::store
