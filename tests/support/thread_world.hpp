#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "collectives/control_plane.hpp"

// A job whose ranks are threads of this process. A thread cannot be killed, so a rank that is dead, or whose job has
// ended, stops for good at its next call. Like a real one, it tells nobody.
namespace gpuaccept::testing {

/// What the ranks have in common. It must outlive the threads that have stopped in it.
class ThreadJob {
 public:
  explicit ThreadJob(int ranks) : inboxes_(ranks), waiting_(ranks) {}

  int size() const { return static_cast<int>(inboxes_.size()); }

  /// Never returns.
  void kill(int rank) {
    std::unique_lock lock(mutex_);
    dead_.insert(rank);
    wait(lock, rank, [] { return false; });
  }

  /// The launcher's exit code is that of the first rank to end the job.
  void end(int exit_code) {
    const std::lock_guard lock(mutex_);
    exit_code_ = exit_code_.value_or(exit_code);
    changed_.notify_all();
  }

  int wait_for_exit_code() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return exit_code_.has_value(); });
    return exit_code_.value_or(0);
  }

  /// Collective call number `call` among `members`: returns all their bytes, in their order.
  std::vector<std::string> exchange(const std::vector<int>& members, int call, int rank, const std::string& bytes) {
    std::unique_lock lock = lock_for(rank);
    std::map<int, std::string>& by_rank = calls_[{members, call}];
    by_rank[rank] = bytes;
    changed_.notify_all();
    waiting_[rank] = true;
    wait(lock, rank, [&] { return by_rank.size() == members.size(); });
    waiting_[rank] = false;
    std::vector<std::string> all(members.size());
    std::ranges::transform(members, all.begin(), [&](int member) { return by_rank.at(member); });
    return all;
  }

  bool waiting(int rank) {
    const std::unique_lock lock = lock_for(rank);
    return waiting_[rank];
  }

  void post(int receiver, collectives::World::Message message, int sender) {
    const std::unique_lock lock = lock_for(sender);
    inboxes_[receiver].push_back(std::move(message));
  }

  std::optional<collectives::World::Message> take_message(int rank) {
    const std::unique_lock lock = lock_for(rank);
    if (inboxes_[rank].empty()) return std::nullopt;
    collectives::World::Message message = std::move(inboxes_[rank].front());
    inboxes_[rank].pop_front();
    return message;
  }

 private:
  template <typename Condition>
  void wait(std::unique_lock<std::mutex>& lock, int rank, const Condition& holds) {
    changed_.wait(lock, [&] { return !dead_.contains(rank) && !exit_code_ && holds(); });
  }

  std::unique_lock<std::mutex> lock_for(int rank) {
    std::unique_lock lock(mutex_);
    wait(lock, rank, [] { return true; });
    return lock;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<std::vector<int>, int>, std::map<int, std::string>> calls_;
  std::vector<std::deque<collectives::World::Message>> inboxes_;
  std::vector<bool> waiting_;
  std::set<int> dead_;
  std::optional<int> exit_code_;
};

/// One rank's view of a ThreadJob, or of some of its ranks.
class ThreadWorld final : public collectives::World {
 public:
  ThreadWorld(ThreadJob& job, int own) : job_(job), own_(own), members_(job.size()) {
    std::iota(members_.begin(), members_.end(), 0);
  }

  int rank() const override { return static_cast<int>(std::ranges::find(members_, own_) - members_.begin()); }
  int size() const override { return static_cast<int>(members_.size()); }

  std::vector<std::string> all_gather(const std::string& bytes) override {
    return job_.exchange(members_, (*calls_)[members_]++, own_, bytes);
  }
  std::vector<std::string> gather(const std::string& bytes) override {
    std::vector<std::string> all = all_gather(bytes);
    if (rank() != 0) all.clear();
    return all;
  }
  void barrier() override { all_gather(""); }
  std::string broadcast(std::string bytes) override { return all_gather(bytes).front(); }
  double largest(double value) override {
    for (const std::string& text : all_gather(std::to_string(value))) value = std::max(value, std::stod(text));
    return value;
  }

  std::unique_ptr<collectives::ControlPlane> split(int colour) override {
    const std::vector<std::string> colours = all_gather(std::to_string(colour));
    auto part = std::make_unique<ThreadWorld>(*this);
    part->members_.clear();
    for (std::size_t i = 0; i < colours.size(); ++i) {
      if (colours[i] == std::to_string(colour)) part->members_.push_back(members_[i]);
    }
    return part;
  }

  std::unique_ptr<collectives::Communicator> make_communicator(const collectives::Group& /*group*/) override {
    throw std::logic_error("threads have no data plane");
  }

  bool waiting() const override { return job_.waiting(own_); }
  void keep_only(bool stays) override {
    members_ = dynamic_cast<ThreadWorld&>(*split(stays ? 0 : 1)).members_;
    while (take_message()) continue;
  }
  void wait_for_the_rest() override {}
  void post(int receiver, int kind, std::string bytes) override {
    job_.post(members_[receiver], {rank(), kind, std::move(bytes)}, own_);
  }
  std::optional<Message> take_message() override { return job_.take_message(own_); }

  void leave(int exit_code) override { own_ == 0 ? abort(exit_code) : quit(exit_code); }
  void abort(int exit_code) override {
    job_.end(exit_code);
    quit(exit_code);
  }
  void quit(int /*exit_code*/) override { job_.kill(own_); }

 private:
  ThreadJob& job_;
  int own_;
  std::vector<int> members_;
  /// By members, since a part may have the same ones as the whole.
  std::shared_ptr<std::map<std::vector<int>, int>> calls_ = std::make_shared<std::map<std::vector<int>, int>>();
};

}  // namespace gpuaccept::testing
