#include <algorithm>
#include <array>

#include "models/graph/op_traits.hpp"
#include "models/plan/program.hpp"

namespace gpuaccept::models {
namespace {

/// For each lane, how many of its instructions are known to have finished.
using Finished = std::array<std::size_t, 2>;

struct MemoryUse {
  std::string_view kind;
  std::vector<std::pair<Index, Index>> reads, writes;  ///< [first, last) bytes of the arena
  bool is_collective = false;
};

MemoryUse memory_use(const Program& program, const Instruction& instruction) {
  const OpTraits traits = traits_of(std::get<Op>(instruction.action));
  const auto range = [&](const Tensor& tensor) {
    const Index first = program.buffer_offsets[tensor.buffer] + tensor.first_byte();
    return std::pair{first, first + tensor.bytes()};
  };
  MemoryUse use{.kind = traits.kind, .is_collective = instruction.op<CollectiveOp>() != nullptr};
  for (const Tensor& tensor : traits.reads) use.reads.push_back(range(tensor));
  for (const Tensor& tensor : traits.writes) use.writes.push_back(range(tensor));
  return use;
}

bool conflict(const MemoryUse& a, const MemoryUse& b) {
  // Two ranks could start them in different orders, and each wait for the other.
  if (a.is_collective && b.is_collective) return true;
  const auto overlap = [](const auto& some, const auto& others) {
    return std::ranges::any_of(some, [&](const auto& one) {
      return std::ranges::any_of(
          others, [&](const auto& other) { return one.first < other.second && other.first < one.second; });
    });
  };
  return overlap(a.writes, b.writes) || overlap(a.writes, b.reads) || overlap(a.reads, b.writes);
}

}  // namespace

std::optional<std::string> find_hazard(const Program& program) {
  std::array<std::vector<MemoryUse>, 2> issued;
  std::array<Finished, 2> known{};
  for (int step = 0; step < 2; ++step) {
    std::vector<std::optional<Finished>> events(program.event_count);
    for (const Instruction& instruction : program.step) {
      const auto lane = static_cast<std::size_t>(instruction.lane);
      const std::size_t other = 1 - lane;
      if (const auto* signal = std::get_if<Signal>(&instruction.action)) {
        events[signal->event] = known[lane];
      } else if (const auto* await = std::get_if<Await>(&instruction.action)) {
        const std::optional<Finished>& event = events[await->event];
        if (!event) return "event " + std::to_string(await->event) + " is awaited before it is signalled";
        known[lane][other] = std::max(known[lane][other], (*event)[other]);
      } else {
        MemoryUse use = memory_use(program, instruction);
        for (std::size_t running = known[lane][other]; running < issued[other].size(); ++running) {
          if (conflict(use, issued[other][running])) {
            return std::string(use.kind) + " races with " + std::string(issued[other][running].kind);
          }
        }
        issued[lane].push_back(std::move(use));
        known[lane][lane] = issued[lane].size();
      }
    }
  }
  return std::nullopt;
}

std::uint64_t order_of_collectives(const Program& program) {
  std::uint64_t digest = 0;
  for (const Instruction& instruction : program.step) {
    const auto* op = instruction.op<CollectiveOp>();
    if (op == nullptr) continue;
    const Index facts[] = {static_cast<Index>(op->kind),      op->group.size, op->group.stride,
                           static_cast<Index>(op->from.type), op->from.count, op->to.count};
    for (const Index fact : facts) digest = random_bits(digest, fact);
  }
  return digest;
}

}  // namespace gpuaccept::models
