#include "reporting/store/groups.hpp"

namespace gpuaccept::store {
namespace {

/// The number keeps the groups in the order of their making.
std::string numbered(std::size_t position, const std::string& name) { return fmt::format("{:05}-{}", position, name); }

template <typename Round>
Round read_round(Group& group) {
  Round round{.ranks = group.rank_axis()};
  read_rows<Round>(group, {}, {&round});
  return round;
}

/// The rounds of release 0.1.0 have no description, and need none.
void read_description(Group& group, const std::string& name, Probes& probes) {
  if (!group.has_attribute("title") && find_probe(name) != nullptr) return;
  if (!group.has_attribute("title")) group.refuse("probe", fmt::format("is '{:.40}', which has no description", name));
  ProbeKind kind = read_record<ProbeKind>(group);
  kind.name = name;
  const auto earlier = std::ranges::find(probes.kinds, name, &ProbeKind::name);
  if (earlier == probes.kinds.end()) return probes.kinds.push_back(kind);
  if (*earlier != kind) group.refuse("probe", "is described otherwise in an earlier round");
}

void write_burn(const h5::Writer& group, const Burn& burn) {
  write_record(group, burn);
  write_table(group.group("turns"), "turn", burn.turns);
  write_table(group.group("products"), "entry", burn.products);
  write_table(group.group("traffic"), "entry", burn.traffic);
}

Burn read_burn(Group group) {
  Burn burn = read_record<Burn>(group);
  burn.turns = read_table<BurnTurn>(group.open("turns"), {"turn"});
  burn.products = read_table<ProductTally>(group.open("products"), {"entry"});
  burn.traffic = read_table<BurnTraffic>(group.open("traffic"), {"entry"});
  return burn;
}

}  // namespace

void write_probes(const h5::Writer& root, const Results& results) {
  const Probes& probes = results.probes;
  if (probes == Probes{}) return;
  const h5::Writer group = root.group("probes");
  const h5::Writer timings = group.group("timings");
  for (std::size_t position = 0; const ProbeRound& round : probes.rounds) {
    h5::Writer timing = timings.group(numbered(position++, round.probe));
    timing.axis("rank", round.ranks);
    timing.axis("sample", round.samples());
    write_record(timing, round);
    write_record(timing, probes.kind_of(round.probe));
  }
  const h5::Writer digests = group.group("digests");
  for (std::size_t position = 0; const DigestRound& round : probes.digests) {
    h5::Writer digest = digests.group(numbered(position++, round.subject));
    digest.axis("rank", round.ranks);
    write_record(digest, round);
  }
  write_table(group.group("memory_pattern"), "entry", probes.memory_tests);
  write_table(group.group("omitted"), "entry", probes.omissions);
  write_table(group.group("host"), "entry", probes.host_tests);
  write_table(group.group("copies"), "entry", probes.copy_tests);
  write_table(group.group("tuning"), "entry", probes.tuning_tests);
  if (!probes.storage_tests.empty()) write_table(group.group("storage"), "entry", probes.storage_tests);
  if (!probes.products.empty()) write_table(group.group("products"), "entry", probes.products);
  if (probes.burn.planned_turns > 0) write_burn(group.group("burn"), probes.burn);
}

void read_probes(const Group& root, Results& results) {
  if (!root.has("probes")) return;
  Probes& probes = results.probes;
  const Group group = root.open("probes");
  const Group timings = group.open("timings");
  for (const std::string& name : timings.members()) {
    Group timing = timings.open(name);
    read_description(timing, probes.rounds.emplace_back(read_round<ProbeRound>(timing)).probe, probes);
  }
  const Group digests = group.open("digests");
  for (const std::string& name : digests.members()) {
    Group digest = digests.open(name);
    probes.digests.push_back(read_round<DigestRound>(digest));
  }
  probes.memory_tests = read_table<MemoryTest>(group.open("memory_pattern"), {"entry"});
  probes.omissions = read_table<Omission>(group.open("omitted"), {"entry"});
  if (group.has("host")) probes.host_tests = read_table<HostTest>(group.open("host"), {"entry"});
  if (group.has("copies")) probes.copy_tests = read_table<CopyTest>(group.open("copies"), {"entry"});
  if (group.has("tuning")) probes.tuning_tests = read_table<TuningTest>(group.open("tuning"), {"entry"});
  if (group.has("storage")) probes.storage_tests = read_table<StorageTest>(group.open("storage"), {"entry"});
  if (group.has("products")) probes.products = read_table<ProductTally>(group.open("products"), {"entry"});
  if (group.has("burn")) probes.burn = read_burn(group.open("burn"));
}

}  // namespace gpuaccept::store
