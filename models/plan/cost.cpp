#include "models/plan/cost.hpp"

#include <algorithm>
#include <array>

namespace gpuaccept::models {
namespace {

/// One of NCCL's ways to run a ring, with the latencies that NCCL itself assumes in src/graph/tuning.cc.
struct RingProtocol {
  double base_microseconds, nvlink_hop_microseconds, network_hop_microseconds;
  double payload_share;  ///< the rest of the bytes are flags
};
constexpr RingProtocol ring_protocols[] = {{6.6, 0.6, 2.7, 0.5}, {14, 1.9, 4, 120.0 / 128}, {8.4, 3.4, 14, 1}};
/// All blocks travel at once, so it is that of the last protocol over one hop of the network.
constexpr double all_to_all_latency_seconds = (8.4 + 14) / 1e6;

double replayed_seconds(const Program& program, const Peaks& peaks, const Cluster& cluster) {
  std::array<double, 2> lane_seconds{};
  std::vector<double> event_seconds(program.event_count);
  for (const Instruction& instruction : program.step) {
    double& now = lane_seconds[static_cast<std::size_t>(instruction.lane)];
    if (const auto* signal = std::get_if<Signal>(&instruction.action)) {
      event_seconds[signal->event] = now;
    } else if (const auto* await = std::get_if<Await>(&instruction.action)) {
      now = std::max(now, event_seconds[await->event]);
    } else if (const auto* collective = instruction.op<CollectiveOp>()) {
      now += cluster.seconds_of(*collective);
    } else {
      now += peaks.least_seconds(traits_of(std::get<Op>(instruction.action)));
    }
  }
  return std::ranges::max(lane_seconds);
}

void count_collective(const CollectiveOp& op, StepCost& cost) {
  switch (op.kind) {
    case CollectiveOp::Kind::all_reduce:
    case CollectiveOp::Kind::reduce_scatter:
      cost.bucket_bytes.push_back(op.bytes());
      break;
    case CollectiveOp::Kind::all_gather:
      cost.gathered_bytes += op.bytes();
      break;
    case CollectiveOp::Kind::all_to_all:
      cost.all_to_all_bytes += op.bytes();
      break;
    case CollectiveOp::Kind::all_max:
      break;
  }
}

}  // namespace

double Peaks::least_seconds(const OpTraits& op) const {
  double rate = op.in_fp8 ? fp8_flops_per_second : flops_per_second;
  if (op.fused_attention) rate *= attention_share;
  return std::max(static_cast<double>(op.flops) / rate, static_cast<double>(op.bytes()) / bytes_per_second);
}

StepCost count_cost(const Program& program, const Peaks& peaks) {
  StepCost cost{.total = {"total"}};
  for (const Instruction& instruction : program.step) {
    if (const auto* collective = instruction.op<CollectiveOp>()) {
      count_collective(*collective, cost);
      continue;
    }
    const Op* op = std::get_if<Op>(&instruction.action);
    if (op == nullptr) continue;
    const OpTraits traits = traits_of(*op);
    auto row = std::ranges::find(cost.by_kind, traits.kind, &Cost::kind);
    if (row == cost.by_kind.end()) row = cost.by_kind.insert(row, {std::string(traits.kind)});
    for (Cost* sum : {&*row, &cost.total}) {
      sum->flops += traits.flops;
      sum->bytes += traits.bytes();
      sum->launches += traits.launches;
      sum->roofline_seconds += peaks.least_seconds(traits);
    }
  }
  return cost;
}

double Cluster::seconds_of(const CollectiveOp& op) const {
  if (gpus == 1) return 0;
  const int ranks = op.group.size_among(gpus);
  const int in_host = std::clamp(gpus_per_host / op.group.stride, 1, ranks);
  const double adapter_bytes_per_second = bus_bytes_per_second / gpus_per_host;
  if (op.kind == CollectiveOp::Kind::all_to_all) {
    // A ring leaves a host by all its adapters at once, but here each GPU sends its own blocks by its own.
    const double block_bytes = static_cast<double>(op.bytes()) / ranks;
    return all_to_all_latency_seconds + std::max(block_bytes * (in_host - 1) / bus_bytes_per_second,
                                                 block_bytes * (ranks - in_host) / adapter_bytes_per_second);
  }
  const int laps = op.kind == CollectiveOp::Kind::all_reduce || op.kind == CollectiveOp::Kind::all_max ? 2 : 1;
  const int hops = laps * (ranks - 1);
  const int network_hops = laps * ((ranks - 1) / in_host);
  const double ring_bytes_per_second = in_host == ranks ? bus_bytes_per_second : in_host * adapter_bytes_per_second;
  const double streaming_seconds = static_cast<double>(op.bytes()) * hops / ranks / ring_bytes_per_second;
  double least = std::numeric_limits<double>::infinity();
  for (const RingProtocol& protocol : ring_protocols) {
    const double microseconds = protocol.base_microseconds + (hops - network_hops) * protocol.nvlink_hop_microseconds +
                                network_hops * protocol.network_hop_microseconds;
    least = std::min(least, microseconds / 1e6 + streaming_seconds / protocol.payload_share);
  }
  return least;
}

ModelledStep model_step(const Program& program, const Peaks& peaks, const Cluster& cluster) {
  return {replayed_seconds(program, peaks, {}), replayed_seconds(program, peaks, cluster)};
}

}  // namespace gpuaccept::models
