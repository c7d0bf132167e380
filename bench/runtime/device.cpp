#include "bench/runtime/device.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "collectives/waiting.hpp"

namespace gpuaccept::runtime {

namespace {

void run_on(collectives::Communicator& link, const models::CollectiveOp& op, const void* from, void* to, void* stream) {
  using collectives::Operation;
  const auto exchange = [&](Operation operation, models::Index floats) {
    link.exchange(operation, static_cast<const float*>(from), static_cast<float*>(to), floats, stream);
  };
  const bool sums_bf16 = op.to.type == models::DType::bf16;
  switch (op.kind) {
    case models::CollectiveOp::Kind::all_reduce:
      if (sums_bf16) return link.all_reduce_bf16(to, op.to.count, stream);
      if (from != to) return exchange(Operation::all_reduce, op.to.count);
      return link.all_reduce(static_cast<float*>(to), op.to.count, stream);
    case models::CollectiveOp::Kind::reduce_scatter:
      if (!sums_bf16) return exchange(Operation::reduce_scatter, op.to.count);
      return link.exchange_as(collectives::Element::bf16, Operation::reduce_scatter, from, to, op.to.count, stream);
    case models::CollectiveOp::Kind::all_max:
      return link.all_max(static_cast<const float*>(from), static_cast<float*>(to), op.to.count, stream);
    // These two only copy, so any four bytes can pass for a float.
    case models::CollectiveOp::Kind::all_gather:
      return exchange(Operation::all_gather, op.from.as_words().count);
    case models::CollectiveOp::Kind::all_to_all:
      return exchange(Operation::all_to_all, op.from.as_words().count / op.blocks);
  }
}

// Sleeping costs the GPU nothing, since several steps are queued behind the one that is awaited.
template <typename Check>
void poll(models::Event& event, const Check& check_queued_work) {
  const auto began = std::chrono::steady_clock::now();
  while (!event.happened()) {
    check_queued_work();
    collectives::note_poll();
    std::this_thread::sleep_for(
        collectives::pause_after(std::chrono::steady_clock::now() - began, std::chrono::microseconds(200)));
  }
}

}  // namespace

GroupLinks connect_groups(const Connect& connect, const models::ProgramSpec& spec, const collectives::Group& team,
                          int rank) {
  const auto place = static_cast<int>(std::ranges::find(team.ranks, rank) - team.ranks.begin());
  const bool sits_out = std::ssize(team.ranks) < spec.ranks();
  GroupLinks links;
  for (const models::RankGroup& group : spec.smaller_groups()) {
    const std::vector<int> members = sits_out ? std::vector<int>{} : group.members(team.ranks, place);
    if (auto link = connect({.ranks = members, .most_sms = team.most_sms})) links[group] = std::move(link);
  }
  return links;
}

models::Communicate communicate_by(collectives::Communicator& team, const GroupLinks* smaller_groups) {
  return [&team, smaller_groups](const models::CollectiveOp& op, const void* from, void* to, void* stream) {
    if (op.group == models::RankGroup{}) return run_on(team, op, from, to, stream);
    if (smaller_groups == nullptr || !smaller_groups->contains(op.group))
      throw std::logic_error("a collective's group has no communicator");
    run_on(*smaller_groups->at(op.group), op, from, to, stream);
  };
}

void wait_for(models::Event& event, collectives::Communicator& communicator) {
  poll(event, [&] { communicator.check_queued_work(); });
}

models::Index Device::own_free_bytes(Job& job) const {
  job.control().barrier();
  const models::Index bytes = backend->free_bytes() / memory_sharers;
  job.control().barrier();
  return bytes;
}

void Device::wait_for(models::Event& event) const {
  const auto check_all = [this] {
    communicator->check_queued_work();
    for (const auto& [group, link] : group_links) link->check_queued_work();
  };
  if (communicator) return poll(event, check_all);
  while (!event.happened()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace gpuaccept::runtime
