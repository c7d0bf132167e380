#include "reporting/store/groups.hpp"

namespace gpuaccept::store {
namespace {

/// [rank]: which of a test's disjoint groups it trained in.
std::vector<int> groups_of_ranks(const TrainingTest& test) {
  std::vector<int> groups(test.ranks.size());
  for (int place = 0; place < std::ssize(groups); ++place) groups[place] = place / test.world_size();
  return groups;
}

void write_test(h5::Writer group, const TrainingTest& test, int position) {
  group.attribute("position", position);
  group.attribute("world_size", test.world_size());
  group.axis("repeat", test.repeats());
  group.axis("rank", test.ranks);
  group.axis("step", test.steps());
  group.axis("solo_step", test.solo_steps());
  group.dataset("group", groups_of_ranks(test), {"rank"});
  write_record(group, test.workload);
  write_record(group, test);
}

TrainingTest read_test(Group group, const std::string& name) {
  TrainingTest test{.name = name, .workload = read_record<Workload>(group), .ranks = group.rank_axis()};
  read_rows<TrainingTest>(group, {}, {&test});

  const int world_size = group.attribute<int>("world_size");
  const bool divides = world_size > 0 && test.ranks.size() % world_size == 0;
  if (divides) test.groups = static_cast<int>(test.ranks.size()) / world_size;
  if (!divides || group.cells<int>("group", {"rank"}) != groups_of_ranks(test)) {
    group.refuse("world_size", fmt::format("disagrees with the test's {} ranks and their groups", test.ranks.size()));
  }
  for (const std::int64_t run : test.steps_run) {
    if (run >= 0 && run <= static_cast<std::int64_t>(test.steps())) continue;
    group.refuse("steps_run", fmt::format("counts {} steps where {} are stored", run, test.steps()));
  }
  if (test.further_repeats > 0 && static_cast<std::size_t>(test.further_repeats) >= test.repeats())
    group.refuse("further_repeats", "leaves no repeat that was planned");
  return test;
}

}  // namespace

void write_training(const h5::Writer& root, const Results& results) {
  const h5::Writer group = root.group("training");
  int position = 0;
  for (const TrainingTest& test : results.training) write_test(group.group(test.name), test, position++);
}

void read_training(const Group& root, Results& results) {
  const Group group = root.open("training");
  for (const std::string& name : group.members_in_order())
    results.training.push_back(read_test(group.open(name), name));
}

}  // namespace gpuaccept::store
