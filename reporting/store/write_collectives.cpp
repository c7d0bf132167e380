#include <fmt/format.h>

#include "reporting/store/collectives_group.hpp"

namespace gpuaccept::store {
namespace {

void write_sweep(h5::Writer group, const Sweep& sweep, int position) {
  group.attribute("position", position);
  group.attribute("collective", std::string(name_of(sweep.collective)));
  group.attribute("scope", std::string(name_of(sweep.scope)));
  group.axis("size", sweep.sizes());
  group.axis("rank", sweep.group.size());
  group.dataset("group", sweep.group, {"rank"});
  group.dataset("iterations", sweep.iterations, {"size"});
  const auto table = [&]<typename Value>(const char* name, Value SweepCell::*field, const char* units) {
    std::vector<Value> values;
    values.reserve(sweep.cells.size());
    for (const SweepCell& cell : sweep.cells) values.push_back(cell.*field);
    group.dataset(name, values, {"size", "rank"}, units);
  };
  table("bytes", &SweepCell::bytes, "byte");
  table("seconds", &SweepCell::seconds, "s");
  table("wrong_values", &SweepCell::wrong_values, "1");
  table("wrong_sender", &SweepCell::wrong_sender, "1");
}

void write_pairs(h5::Writer group, const FabricTest& test) {
  const auto joined = [&](auto field) {
    std::vector<typename std::decay_t<decltype(PairTest{}.*field)>::value_type> values;
    for (const PairTest& pair : test.pairs) values.insert(values.end(), (pair.*field).begin(), (pair.*field).end());
    return values;
  };
  group.attribute("bytes", test.pair_bytes);
  group.axis("pair", test.pairs.size());
  group.axis("end", 2);
  group.axis("iteration", test.pairs.empty() ? 0 : test.pairs.front().seconds.size() / 2);
  group.column("round", test.pairs, &PairTest::round, "pair");
  group.column(
      "retest", test.pairs, [](const PairTest& pair) { return pair.retest ? 1 : 0; }, "pair");
  group.dataset("ranks", joined(&PairTest::ranks), {"pair", "end"});
  group.dataset("wrong_values", joined(&PairTest::wrong_values), {"pair", "end"});
  group.dataset("seconds", joined(&PairTest::seconds), {"pair", "end", "iteration"}, "s");
}

void write_fabric_test(const h5::Writer& group, const FabricTest& test, int position) {
  group.attribute("position", position);
  group.attribute("backend", test.backend);
  group.attribute("complete", test.complete);
  const h5::Writer sweeps = group.group("sweeps");
  int sweep_position = 0;
  for (const Sweep& sweep : test.sweeps) {
    write_sweep(sweeps.group(fmt::format("{}-{}", name_of(sweep.scope), name_of(sweep.collective))), sweep,
                sweep_position++);
  }
  write_pairs(group.group("pairs"), test);

  h5::Writer adapters = group.group("adapters");
  adapters.axis("rank", test.adapters.size());
  adapters.column("port", test.adapters, &Adapter::port, "rank");
  adapters.column("rate_gbps", test.adapters, &Adapter::rate_gbps, "rank", "Gbit/s");

  h5::Writer counters = group.group("port_counters");
  counters.axis("counter", test.counters.size());
  counters.column("host", test.counters, &PortCounter::host, "counter");
  counters.column("port", test.counters, &PortCounter::port, "counter");
  counters.column("name", test.counters, &PortCounter::name, "counter");
  counters.column("before", test.counters, &PortCounter::before, "counter");
  counters.column("after", test.counters, &PortCounter::after, "counter");
}

}  // namespace

void write_collectives(const h5::Writer& root, const Results& results) {
  if (results.fabric.empty()) return;
  const h5::Writer group = root.group("collectives");
  int position = 0;
  for (const FabricTest& test : results.fabric) write_fabric_test(group.group(test.name), test, position++);
}

}  // namespace gpuaccept::store
