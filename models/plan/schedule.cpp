#include "models/plan/schedule.hpp"

namespace gpuaccept::models {
namespace {

/// Each pass of a step makes data of its own.
Op with_data_of(const Pass& pass, Op op) {
  const std::uint64_t offset = static_cast<std::uint64_t>(pass.number) << 32U;
  if (auto* images = std::get_if<RandomUniform>(&op)) images->key += offset;
  if (auto* tokens = std::get_if<RandomIntegers>(&op)) tokens->key += offset;
  return op;
}

}  // namespace

Schedule::Schedule(Program& program, const Pass& pass)
    : program_(program), pass_(pass), started_(program.graph.ops.size() + 1), preceding_(program.graph.ops.size()) {}

void Schedule::start(std::size_t place, const Op& work) { started_.at(place).push_back({Lane::communication, work}); }

void Schedule::await(std::size_t place, std::size_t needed_at) {
  const int event = program_.event_count++;
  started_.at(place).push_back({Lane::communication, Signal{event}});
  std::vector<Instruction>& preceding = preceding_.at(needed_at);
  preceding.insert(preceding.begin(), {Lane::compute, Await{event}});
}

void Schedule::precede(std::size_t place, const Op& work) { preceding_.at(place).push_back({Lane::compute, work}); }

void Schedule::append(const std::vector<Instruction>& instructions) {
  program_.step.insert(program_.step.end(), instructions.begin(), instructions.end());
}

// The next op needs its result, so it goes ahead of the other work that starts at its place.
void Schedule::write_collective(std::size_t place) {
  append(preceding_[place]);
  program_.hand_over(Lane::compute, Lane::communication);
  program_.step.push_back({Lane::communication, program_.graph.ops[place]});
  program_.hand_over(Lane::communication, Lane::compute);
  append(started_[place]);
}

void Schedule::write() {
  const std::vector<Op>& ops = program_.graph.ops;
  for (std::size_t place = 0; place <= ops.size(); ++place) {
    if (place < ops.size() && std::holds_alternative<CollectiveOp>(ops[place])) {
      write_collective(place);
      continue;
    }
    if (!started_[place].empty()) program_.hand_over(Lane::compute, Lane::communication);
    append(started_[place]);
    if (place == ops.size()) break;
    append(preceding_[place]);
    program_.step.push_back({Lane::compute, with_data_of(pass_, ops[place])});
  }
  program_.hand_over(Lane::communication, Lane::compute);
}

}  // namespace gpuaccept::models
