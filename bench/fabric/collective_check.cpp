#include "bench/fabric/collective_check.hpp"

#include <optional>

#include "bench/fabric/exchanger.hpp"
#include "bench/runtime/messages.hpp"

namespace gpuaccept::fabric {

CollectiveCheck::CollectiveCheck(runtime::Job& job, runtime::Device& device, std::vector<int> group, bool small)
    : job_(job),
      device_(device),
      group_(std::move(group)),
      floats_(models::round_up(small ? 1 << 12 : 1 << 21, std::ssize(group_))) {}

std::vector<WrongCollective> CollectiveCheck::exchange(std::int64_t after_step) {
  const models::Index bytes = floats_ * size_of(models::DType::f32);
  std::optional<Exchanger> exchanger;
  job_.on_each_rank([&] { exchanger.emplace(job_, device_, bytes); });
  std::vector<WrongCollective> wrong;
  if (!exchanger || group_.size() == 1) return wrong;
  job_.before_unwinding([&] {
    exchanger->join_devices_group(group_, bytes);
    for (const Collective collective : {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter}) {
      const models::Index count = collective == Collective::all_reduce ? floats_ : floats_ / std::ssize(group_);
      exchanger->time(collective, count, {});
      const Exchanger::Mistakes mistakes = exchanger->check(collective, count);
      if (mistakes.values > 0 && reported_.insert(collective).second)
        wrong.push_back({job_.rank(), collective, after_step, mistakes.sender});
    }
  });
  return wrong;
}

bool CollectiveCheck::run(std::int64_t after_step, runtime::SharedResults& results) {
  std::vector<WrongCollective> wrong;
  for (const auto& of_rank : runtime::gather(job_.control(), exchange(after_step))) append(wrong, of_rank);
  if (job_.leads()) {
    results.with([&](Results& all) {
      ++all.training.back().collective_checks;
      append(all.training.back().wrong_collectives, wrong);
    });
  }
  return runtime::broadcast(job_.control(), !wrong.empty());
}

}  // namespace gpuaccept::fabric
