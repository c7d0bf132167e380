#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/fields.hpp"

// The raw record of collective sweeps and pair tests, and nccl-tests' definitions of their sizes and bandwidths.

namespace gpuaccept {

enum class Collective : std::uint8_t {
  all_reduce,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  all_to_all,
  send_receive
};
inline constexpr std::array<std::string_view, 7> collective_names{
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "all_to_all", "send_receive"};

enum class SweepScope : std::uint8_t {
  host,
  host_recheck,
  job,
  job_recheck,
  groups,          ///< those of a benchmark's point
  across_rails,    ///< small groups, whose ranks are on other hosts and on other rails
  host_groups,     ///< all the ranks of a few hosts
  unequal_blocks,  ///< the same groups, in an all-to-all whose blocks differ in length. It is checked, and not timed
};
inline constexpr std::array<std::string_view, 8> sweep_scope_names{
    "host", "host_retest", "job", "job_retest", "groups", "across_rails", "host_groups", "unequal_blocks"};

inline bool is_inside_hosts(SweepScope scope) { return scope == SweepScope::host || scope == SweepScope::host_recheck; }
inline bool is_of_whole_job(SweepScope scope) { return scope == SweepScope::job || scope == SweepScope::job_recheck; }

inline std::string_view name_of(Collective collective) {
  return collective_names.at(static_cast<std::size_t>(collective));
}
inline std::string_view name_of(SweepScope scope) { return sweep_scope_names.at(static_cast<std::size_t>(scope)); }

/// More than any buffer holds, and few enough that no sum of them overflows.
inline constexpr Range wrong_value_count{0, 0x1p40};

/// What one rank saw of one collective at one size.
struct SweepCell {
  std::int64_t bytes = 0;  ///< of the larger buffer, which is nccl-tests' "size"; 0 where the rank took no part
  std::int64_t wrong_values = 0;
  float seconds = std::numeric_limits<float>::quiet_NaN();  ///< the mean over the iterations
  int wrong_sender = -1;  ///< the one rank that all the wrong values came from, if there is one

  static constexpr void fields(auto& field) {
    field("bytes", &SweepCell::bytes, {.units = "byte", .range = not_negative});
    field("wrong_values", &SweepCell::wrong_values, {.range = wrong_value_count});
    field("seconds", &SweepCell::seconds, {.units = "s", .range = elapsed_time});
    field("wrong_sender", &SweepCell::wrong_sender, {.range = rank_or_none});
  }
};

/// One collective at rising sizes, on disjoint groups of ranks at once.
struct Sweep {
  Collective collective = Collective::all_reduce;
  SweepScope scope = SweepScope::job;
  std::vector<int> group;        ///< [rank]: the first rank of its group, or -1 when it sat out
  std::vector<int> iterations;   ///< [size]
  std::vector<SweepCell> cells;  ///< [size, rank]
  std::string type = "fp32";     ///< of the values
  std::string grouping;          ///< in the scope `groups`, how they were chosen: "along-rails"
  std::vector<int> unreached;    ///< sorted: the ranks of the groups that gave up, since their data never arrived

  std::size_t sizes() const { return iterations.size(); }
  std::span<const SweepCell> row(std::size_t size) const {
    return std::span(cells).subspan(size * group.size(), group.size());
  }
  /// The ranks of each group.
  std::vector<std::vector<int>> groups() const;

  static constexpr void fields(auto& field) {
    field("collective", &Sweep::collective, {.words = collective_names});
    field("scope", &Sweep::scope, {.words = sweep_scope_names});
    field.array("group", &Sweep::group, {"rank"}, {.range = rank_or_none});
    field.array("iterations", &Sweep::iterations, {"size"}, {.range = above_zero});
    field("type", &Sweep::type, {.may_be_absent = true});
    field("grouping", &Sweep::grouping, {.may_be_absent = true});
    field("unreached", &Sweep::unreached, {.range = rank_of_job, .may_be_absent = true});
    field.others(&Sweep::cells);
  }
};

/// How NCCL moved a rank's data to another host, by its own log.
enum class Route : std::uint8_t {
  unknown,
  sockets,
  staged,  ///< over a fast network, but through the host's memory
  direct,  ///< by GPUDirect RDMA
  nvlink,  ///< by multi-node NVLink, and through no adapter
};
inline constexpr std::array<std::string_view, 5> route_names{"unknown", "sockets", "staged", "direct", "nvlink"};

/// A ring all-reduce between the ranks of one rail on two hosts.
struct PairTest {
  int round = 0;
  bool cross_check = false;  ///< an end was slow in an earlier round, and this pair shows whether that end is at fault
  std::array<int, 2> ranks{};
  std::array<std::int64_t, 2> wrong_values{};
  std::vector<float> seconds;  ///< [end, iteration]
  float latency_seconds = 0;   ///< of an all-reduce of 8 bytes; 0 where it was not timed
  Route route = Route::unknown;

  /// Each iteration's time on the slower end, from the fastest to the slowest.
  std::vector<double> sorted_seconds() const;

  static constexpr void fields(auto& field) {
    field("round", &PairTest::round);
    field("retest", &PairTest::cross_check);
    field.array("ranks", &PairTest::ranks, {"end"}, {.range = rank_of_job});
    field.array("wrong_values", &PairTest::wrong_values, {"end"}, {.range = wrong_value_count});
    field.array("seconds", &PairTest::seconds, {"end", "iteration"}, {.units = "s", .range = not_negative});
    field("latency_seconds", &PairTest::latency_seconds, {.units = "s", .range = not_negative, .may_be_absent = true});
    field("route", &PairTest::route, {.words = route_names, .may_be_absent = true});
  }
};

/// From a GPU to a network port.
enum class Distance : std::uint8_t { unknown, other_numa_node, same_numa_node, same_pcie_switch };
inline constexpr std::array<std::string_view, 4> distance_names{"unknown", "other_numa_node", "same_numa_node",
                                                                "same_pcie_switch"};

/// A rank's way into the network in the pair tests.
struct Adapter {
  std::string port;       ///< "mlx5_0:1"; several are joined by '+'. Empty when nothing tells which
  float rate_gbps = 0;    ///< of them all, in Gbit/s; 0 when unknown
  bool observed = false;  ///< their counters rose in this rank's turn; else they are only the nearest to its GPU
  Distance distance = Distance::unknown;
  Route route = Route::unknown;
  /// A *device* is NCCL's number for a port, or for several that it has fused. Both lists are sorted, and from its log.
  std::vector<int> devices;        ///< those of the pair tests
  std::vector<int> known_devices;  ///< all that NCCL has given this GPU with GPUDirect, in any communicator

  static constexpr void fields(auto& field) {
    field("port", &Adapter::port);
    field("rate_gbps", &Adapter::rate_gbps, {.units = "Gbit/s", .range = not_negative});
    field("observed", &Adapter::observed, {.may_be_absent = true});
    field("distance", &Adapter::distance, {.words = distance_names, .may_be_absent = true});
    field("route", &Adapter::route, {.words = route_names, .may_be_absent = true});
    field("devices", &Adapter::devices, {.range = not_negative, .may_be_absent = true});
    field("known_devices", &Adapter::known_devices, {.range = not_negative, .may_be_absent = true});
  }
};

/// The name of the one PortCounter that counts no errors. Each kind of port has another name and unit for it in sysfs.
inline constexpr std::string_view sent_bytes_counter = "sent_bytes";

struct PortCounter {
  std::string host;
  std::string port;
  std::string name;  ///< as in sysfs
  std::int64_t before = 0;
  std::int64_t after = -1;  ///< -1 when it was not read again

  static constexpr void fields(auto& field) {
    field("host", &PortCounter::host);
    field("port", &PortCounter::port);
    field("name", &PortCounter::name);
    field("before", &PortCounter::before, {.range = not_negative});
    field("after", &PortCounter::after);
  }
};

/// One pass over the fabric.
struct FabricTest {
  std::string name;     ///< unique in a run, and free of '/'
  std::string backend;  ///< "nccl" or "mpi"
  std::vector<Sweep> sweeps;
  std::int64_t pair_bytes = 0;
  std::vector<PairTest> pairs;    ///< over the network, one rail at a time; all with the same number of iterations
  std::vector<Adapter> adapters;  ///< [rank]
  std::vector<PortCounter> counters;
  bool complete = false;
  std::vector<PairTest> nvlink_pairs;  ///< those that NVLink joined
  std::vector<PairTest> bisection;     ///< over the network, on every rail at once; each `round` is one pairing

  static constexpr void fields(auto& field) {
    field("backend", &FabricTest::backend);
    field("complete", &FabricTest::complete);
    field.others(&FabricTest::name, &FabricTest::sweeps, &FabricTest::pair_bytes, &FabricTest::pairs,
                 &FabricTest::adapters, &FabricTest::counters, &FabricTest::nvlink_pairs, &FabricTest::bisection);
  }
};

/// In any case and punctuation, and as nccl-tests spells them: "AllReduce", "alltoall", "sendrecv".
std::optional<Collective> collective_named(std::string_view name);

/// Bus bandwidth / algorithm bandwidth.
double bus_factor(Collective collective, double ranks);

/// Whether a collective's size counts one block for each rank.
bool has_block_for_each_rank(Collective collective);
/// The floats in each block at a size that was asked for; 0 when it is too small for that many ranks.
std::int64_t block_floats(Collective collective, std::int64_t bytes, int ranks);

/// A group's result at one size. Bandwidths are in bytes per second.
struct GroupResult {
  std::int64_t bytes = 0;  ///< 0 when some rank has no time
  double seconds = 0;      ///< of the slowest rank
  double algorithm_bandwidth = 0;
  double bus_bandwidth = 0;  ///< what each rank's link carries, which can be compared with its rate
  std::int64_t wrong_values = 0;
};

GroupResult result_of(const Sweep& sweep, std::size_t size, const std::vector<int>& ranks);

}  // namespace gpuaccept
