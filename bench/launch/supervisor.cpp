#include "bench/launch/supervisor.hpp"

#include <cmath>
#include <limits>

#include <fmt/format.h>

#include "bench/launch/crash.hpp"
#include "bench/launch/further_steps.hpp"
#include "bench/launch/processes.hpp"
#include "bench/launch/settings.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/same_node.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::launching {
namespace {

using NameSet = std::set<std::string>;

NameSet names_of(const Hosts& hosts) {
  const std::vector<std::string> names = transformed(hosts, &Host::name);
  return {names.begin(), names.end()};
}

Hosts all_but(Hosts hosts, const NameSet& names) {
  std::erase_if(hosts, [&](const Host& host) { return names.contains(host.name); });
  return hosts;
}

Hosts only(Hosts hosts, const NameSet& names) {
  std::erase_if(hosts, [&](const Host& host) { return !names.contains(host.name); });
  return hosts;
}

class Supervisor {
 public:
  Supervisor(Launcher& launcher, const Job& job)
      : launcher_(launcher), job_(job), output_(job.words.value("output").value_or("")), absent_(job.absent) {}

  JobEnd run() {
    const bool accepts = job_.words.command() == "accept";
    hosts_ = launcher_.hosts();
    std::erase_if(hosts_, [&](const Host& host) { return has_node(absent_, host.name); });
    if (hosts_.empty()) throw InputError("--absent names all the hosts");
    meet_hosts(/*may_leave_out=*/accepts);
    JobEnd end;
    for (int restarts = 0; !job_.must_stop(); ++restarts) {
      run_step(/*resume=*/!end.files.empty());
      end.exit_code = step_.exit_code;
      if (attempt_) end.files = {output_};
      const bool goes_on = plan_next_step(accepts && restarts != job_.most_restarts);
      if (attempt_) attempt_->save();
      if (!goes_on) break;
    }
    if (accepts && attempt_ && attempt_->results().complete && !job_.must_stop()) {
      if (const auto file = test_network_if_bypassed(*attempt_, working_, launcher_, job_)) end.files.push_back(*file);
    }
    return end;
  }

 private:
  /// Learns the names that they give themselves, and leaves out those that cannot start the program.
  void meet_hosts(bool may_leave_out) {
    const Hosts able = launcher_.able_to_start(hosts_);
    if (able.empty() || (!may_leave_out && able.size() < hosts_.size())) return;  // the step itself will say why
    std::vector<std::string> unable;
    for (const Host& host : hosts_) {
      if (std::ranges::count(able, host.address, &Host::address) == 0) unable.push_back(host.name);
    }
    if (!unable.empty()) say("going on without " + slurm_host_list(unable));
    append(absent_, unable);
    hosts_ = able;
  }

  void run_step(bool resume) {
    Step step{.hosts = hosts_, .words = job_.words, .supervised = true};
    if (resume) step.words.set_to_resume();
    if (!absent_.empty()) step.words.set("absent", slurm_host_list(absent_));
    attempt_.reset();
    const std::string before = stamp_of(output_);
    step_ = launcher_.run(step);
    if (const std::string after = stamp_of(output_); !after.empty() && after != before) attempt_.emplace(output_);
    failed_starts_ = attempt_ ? 0 : failed_starts_ + 1;
    // A step's ranks set some nodes aside by themselves. Those stay in the step, and do nothing.
    working_ = attempt_ && hosts_.size() > 1 ? only(hosts_, hosts_of(attempt_->results())) : hosts_;
  }

  const Event* event(EventKind kind) const { return attempt_ ? attempt_->event(kind) : nullptr; }
  void record(const Event& event) {
    if (attempt_) attempt_->add(event);
  }

  /// Records why the step ended, and returns whether there is to be another, on hosts_.
  bool plan_next_step(bool may_restart) {
    if (job_.must_stop() || (attempt_ && attempt_->results().complete)) return false;
    const bool progressed = note_progress();
    const std::optional<Crash> crash = crash_of_step();
    if (crash) stalled_first_host_.clear();
    if (crash && !blame_for(*crash, progressed)) return false;
    if (crash || attempt_) last_crash_ = crash;
    NameSet silent = attempt_ ? attempt_->hosts_with(EventKind::hang) : NameSet{};
    if (may_be_cut_off_from(silent)) return stop_for_loss_of(silent);
    if (!crash && !blame_for_stall_of_rank_0(progressed)) return false;
    if (!may_restart) return false;

    const Event* stop = event(EventKind::stopped_by_signal);
    // A launcher that loses a host ends the other ranks with SIGTERM. Any other stop was asked for.
    if (stop != nullptr && stop->message.find("SIGTERM") == std::string::npos) return false;
    NameSet bad = crash ? crash->hosts : NameSet{};
    if (stop == nullptr) bad.merge(blamed_by_the_ranks());
    const bool was_refused = step_.exit_code == exit_bad_input && bad.empty();
    if (was_refused) return false;

    const Hosts others = all_but(bad.empty() ? hosts_ : working_, bad);
    const Hosts able = others.empty() ? Hosts{} : launcher_.able_to_start(others);
    if (able.empty() || job_.must_stop()) return false;  // if no host answers, it is this one that is cut off
    const NameSet lost = names_of(all_but(others, names_of(able)));
    silent.merge(names_of(only(working_, lost)));
    if (!lost.empty() && may_be_cut_off_from(silent)) return stop_for_loss_of(silent);
    const bool explained = !bad.empty() || !lost.empty() || !step_.deaths.empty();
    if (stop != nullptr && !explained) return false;
    if (stop != nullptr) {
      attempt_->discount_stop();
      bad.merge(blamed_by_the_ranks());  // only now, since their faults do not explain a stop
    }
    append(absent_, lost);
    bad.insert(lost.begin(), lost.end());
    if (!explained) bad = culprits_of_hang();
    if (!explained && bad.empty() && !may_try_again(progressed)) return false;
    return go_on_without(bad);
  }

  std::optional<Crash> crash_of_step() {
    if (std::optional<Crash> crash = crash_among(step_.deaths, names_of(working_))) return crash;
    if (!attempt_ || attempt_->hosts_with(EventKind::rank_error).empty()) return std::nullopt;
    attempt_->save();
    return crash_by_error(*attempt_, job_.judge(output_));
  }

  /// Whether the fault could as well be with the hosts that still answer. Of two hosts, neither is the most. If the one
  /// that answers is this one, some host must be reachable to show that its link is sound.
  bool may_be_cut_off_from(const NameSet& silent) {
    if (is_most_of(silent.size(), working_)) return true;
    const auto is_remote = [&](const Host& host) { return launcher_.needs_network_to_reach(host); };
    const Hosts answering = all_but(working_, silent);
    if (answering.empty() || answering.size() == working_.size() || std::ranges::any_of(answering, is_remote))
      return false;
    return launcher_.able_to_start(all_but(launcher_.hosts(), names_of(answering))).empty();
  }

  /// Returns false, since to go on would accept the few hosts that are cut off, and reject the many that are sound.
  bool stop_for_loss_of(const NameSet& silent) {
    const std::string message = fmt::format(
        "{} stopped answering{}, so no node is blamed: check the other hosts' links too, the switches and the power",
        slurm_host_list(to_vector(silent)),
        silent.size() > 1 ? " at once" : ", and no third host tells which end is at fault");
    say(message);
    if (attempt_) attempt_->discount_stop();
    record({.kind = EventKind::communication_error, .message = message});
    return false;
  }

  /// Whether the attempt did work that no later one must repeat.
  bool note_progress() {
    if (!attempt_) return false;
    constexpr double enough_soak_seconds = 60;
    constexpr double enough_of_a_short_soak = 0.02;
    const Advance advance = attempt_->advance();
    // Every attempt runs a soak's last minutes again, and a soak of so many steps begins anew.
    const bool soaked =
        advance.soak_seconds > std::min(enough_soak_seconds, enough_of_a_short_soak * advance.planned_soak_seconds) &&
        advance.soak_seconds_left < least_soak_left_;
    least_soak_left_ = std::min(least_soak_left_, advance.soak_seconds_left);
    // On other nodes an attempt may finish its first tests again, only to end at the same one.
    const bool got_further = advance.tests_finished > 0 && advance.tests_left < fewest_tests_left_;
    if (advance.tests_finished > 0) fewest_tests_left_ = std::min(fewest_tests_left_, advance.tests_left);
    return soaked || got_further;
  }

  /// Returns false if the crash is not its nodes' fault, so that to leave them out would not help.
  bool blame_for(const Crash& crash, bool progressed) {
    const bool is_recorded = !crash.error.empty();
    if (attempt_ && !is_recorded) attempt_->discount_stop();
    const bool repeats_the_last = last_crash_ && crash.repeats(*last_crash_, progressed);
    if (repeats_the_last || crash.struck_most_of(working_)) {
      std::string message = crash.text(slurm_host_list(to_vector(crash.hosts)));
      message += repeats_the_last ? fmt::format(", as one on {} was before it was left out",
                                                slurm_host_list(to_vector(last_crash_->hosts)))
                                  : ", in most of the job at once";
      message += ", so no node is blamed";
      say(message);
      if (repeats_the_last) clear(last_crash_->hosts);
      if (is_recorded && attempt_) attempt_->clear(crash.hosts);
      record({.kind = EventKind::rank_error, .message = message});
      return false;
    }
    for (const std::string& host : attempt_ && !is_recorded ? crash.hosts : NameSet{}) {
      const int local_rank = std::ranges::find(step_.deaths, host, &Death::host)->rank - first_rank_in_step(host);
      record({EventKind::rank_error, attempt_->rank_of(host, local_rank), host, 0, crash.text(host)});
    }
    return true;
  }

  /// Rank 0 alone judges and writes the results, so a slow disk stalls it on any node. Returns false if it has now
  /// stalled on a second one. A step that wrote nothing counts as that, since rank 0 first reads the results.
  bool blame_for_stall_of_rank_0(bool progressed) {
    const std::string host = attempt_ ? attempt_->host_if_only_rank_0_hung() : "";
    const std::string earlier = std::exchange(stalled_first_host_, host);
    if (earlier.empty() || progressed || (attempt_ && host.empty())) return true;
    say(fmt::format("the job stalled again without {}, so no node is blamed. Check the disk of {}", earlier, output_));
    clear({earlier, host});
    return false;
  }

  void clear(const NameSet& hosts) {
    if (!attempt_ && has_results_) attempt_.emplace(output_);
    if (attempt_) attempt_->clear(hosts);
  }

  int first_rank_in_step(const std::string& name) const {
    int rank = 0;
    for (auto host = hosts_.begin(); host->name != name; ++host) rank += host->ranks;
    return rank;
  }

  /// With those that they had set aside when the step ended.
  NameSet blamed_by_the_ranks() {
    if (!attempt_) return {};
    attempt_->save();
    const Results& results = attempt_->results();
    std::vector<SetAside> nodes = acceptance::nodes_to_set_aside(job_.judge(output_), results);
    append(nodes, results.set_aside);
    const std::vector<std::string> names = transformed(nodes, &SetAside::host);
    return names_of(only(working_, {names.begin(), names.end()}));
  }

  NameSet culprits_of_hang() {
    if (event(EventKind::communication_error) == nullptr) return {};
    NameSet hosts;
    for (const Suspect& suspect : search_for_hang(working_, trial_like(*attempt_, launcher_, job_))) {
      record({EventKind::hang, attempt_->rank_of(suspect.host, suspect.local_rank), suspect.host, 0, suspect.evidence});
      hosts.insert(suspect.host);
    }
    hosts.merge(blamed_by_the_ranks());  // by the errors of hardware that the trials have added
    if (hosts.empty()) record({.message = "no GPU alone and no half of the job showed whose fault the hang was"});
    return hosts;
  }

  /// On the same nodes, after an ending that nothing explains.
  bool may_try_again(bool progressed) {
    // These nodes have run before, so one start that fails should not cost the rest of a long job.
    if (!attempt_ && has_results_ && failed_starts_ == 1) return true;
    const bool failed_everywhere = event(EventKind::rank_error) != nullptr || event(EventKind::hang) != nullptr;
    if (!progressed || failed_everywhere) {
      say("no node stands out, and to start again on the same ones would only repeat the fault");
      return false;
    }
    if (event(EventKind::communication_error) == nullptr) {
      record({.kind = EventKind::rank_error,
              .message = fmt::format("the job step ended with status {}, and no node stands out", step_.exit_code)});
    }
    return true;
  }

  bool go_on_without(const NameSet& bad) {
    const Hosts next = all_but(working_, bad);
    if (next.empty()) return false;
    for (const Host& host : only(working_, bad)) {
      if (std::ranges::count(absent_, host.name) > 0) continue;
      attempt_ ? attempt_->set_aside({host.name, "it hung or died"}) : absent_.push_back(host.name);
    }
    has_results_ = has_results_ || attempt_;
    const Hosts left_out = all_but(hosts_, names_of(next));
    say(left_out.empty() ? "no node stands out, so the job goes on with all of them"
                         : "going on without " + slurm_host_list(transformed(left_out, &Host::name)));
    if (!left_out.empty()) least_soak_left_ = HUGE_VAL;
    hosts_ = next;
    return true;
  }

  Launcher& launcher_;
  const Job& job_;
  std::string output_;
  std::vector<std::string> absent_;
  Hosts hosts_;    ///< of the step
  Hosts working_;  ///< those of them that its last attempt had
  StepEnd step_;
  std::optional<Attempt> attempt_;   ///< none if the step wrote nothing
  bool has_results_ = false;         ///< an earlier step wrote some
  std::optional<Crash> last_crash_;  ///< of the step before
  std::string stalled_first_host_;   ///< of the step before, if only its rank 0 hung
  int failed_starts_ = 0;            ///< the latest steps in a row that wrote nothing
  std::size_t fewest_tests_left_ = std::numeric_limits<std::size_t>::max();
  double least_soak_left_ = HUGE_VAL;  ///< on the present nodes, since the plan is fitted to them
};

}  // namespace

JobEnd supervise(Launcher& launcher, const Job& job) { return Supervisor(launcher, job).run(); }

}  // namespace gpuaccept::launching
