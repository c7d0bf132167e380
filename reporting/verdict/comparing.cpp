// What one run cannot show by itself: that all its parts are slower than those of the other runs, or that a board of
// it has failed elsewhere.
#include <unordered_map>

#include <fmt/format.h>

#include "reporting/results/run_settings.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/peers.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// One quantity in all the runs that measured it.
class QuantityComparison {
 public:
  /// `measured` is in order of time. `own_rows` has each run's rows of this rule that did not pass.
  QuantityComparison(Table& table, std::vector<const RunQuantity*> measured,
                     std::map<const Run*, std::vector<Row*>>& own_rows)
      : table_(table),
        measured_(std::move(measured)),
        own_rows_(own_rows),
        rules_(peer_rules(table.policy(), measured_.front()->quantity.thresholds)),
        largest_(*std::ranges::max(measured_, {}, [](const RunQuantity* each) {
          return std::pair(each->quantity.sharing_hosts, each->quantity.members.size());
        })) {}

  void compare() {
    if (!find_reference()) return;
    std::size_t most_sharing = 0;
    for (const RunQuantity* each : measured_) {
      // Where more hosts share a thing, each gets less than a failing host's peers had.
      if (each->quantity.sharing_hosts > most_sharing) failed_against_.clear();
      most_sharing = std::max(most_sharing, each->quantity.sharing_hosts);
      const bool comparable = each->quantity.message_bytes >= measured_.front()->quantity.message_bytes;
      if (comparable) compare_run(*each);
      remember_failures(*each);
    }
    if (pooled_) add_doubt();
  }

 private:
  const std::string& host_of(const RunQuantity& in, const Quantity::Member& member) const {
    return table_.delivery.host_of(*in.run, member.ranks.front());
  }

  /// Whether a host of the largest run was measured with other settings too. Its rate then tells of those settings.
  bool is_experiment(const RunQuantity& in, const std::string& host) const {
    if (&in == &largest_ || in.quantity.kind == Part::Kind::gpu) return false;
    if (table_.delivery.ranks_on(*largest_.run, host).empty() ||
        !table_.delivery.had_present_machine(*largest_.run, host))
      return false;
    const bool other_sms =
        in.training != nullptr && largest_.training != nullptr && in.training->nccl_sms != largest_.training->nccl_sms;
    return other_sms ||
           tuning_variables(in.run->results.provenance) != tuning_variables(largest_.run->results.provenance);
  }

  /// Each host counts as it was first measured, so that retesting a slow host cannot lower the reference.
  bool find_reference() {
    std::vector<analysis::Rate> rates;
    std::set<const Run*> contributors;
    for (const RunQuantity* each : measured_) {
      if (each->quantity.message_bytes != measured_.front()->quantity.message_bytes) continue;
      if (each->quantity.sharing_hosts != largest_.quantity.sharing_hosts) continue;
      if (each->quantity.only_for_retests && !contributors.empty()) break;
      for (const Quantity::Member& member : each->quantity.members) {
        if (is_experiment(*each, host_of(*each, member))) continue;
        if (first_runs_.try_emplace(host_of(*each, member), each->run).first->second != each->run) continue;
        rates.push_back(member.rate);
        contributors.insert(each->run);
      }
    }
    if (rates.size() < 2) return false;
    reference_ = analysis::find_peers(rates, rules_);
    pooled_ = contributors.size() > 1;
    return true;
  }

  /// Here each host counts as it was last measured, so that repairs settle the doubt.
  void add_doubt() {
    const RunQuantity& first = *measured_.front();
    std::map<std::string, const Run*> last_runs;  // by host
    std::vector<analysis::Rate> rates;
    std::vector<std::string> hosts;
    const std::vector<const RunQuantity*> latest_first(measured_.rbegin(), measured_.rend());
    for (const RunQuantity* each : latest_first) {
      const RunQuantity& in = *each;
      if (in.quantity.message_bytes != first.quantity.message_bytes) continue;
      for (const Quantity::Member& member : in.quantity.members) {
        if (is_experiment(in, host_of(in, member))) continue;
        if (last_runs.try_emplace(host_of(in, member), in.run).first->second != in.run) continue;
        rates.push_back(member.rate);
        hosts.push_back(host_of(in, member));
      }
    }
    const analysis::PeerGroupRate peers = analysis::find_peers(rates, rules_);
    add_grades(table_, doubt_about(peers, first.quantity.title, [&](std::size_t at) { return hosts[at]; }), *first.rule,
               nullptr);
  }

  /// A later attempt of one job has its own peers. It needs the earlier attempt's only where it says that it lacks
  /// them.
  bool needs_comparison(const RunQuantity& in, const std::string& host, bool lacks_peers) const {
    if (failed_against_.contains(host)) return true;
    if (is_experiment(in, host)) return lacks_peers;
    // A CPU's rate depends on what else the machine runs, so a host that was sound is not held to another day's.
    if (in.quantity.only_for_retests && on_cpus(in.run->results.ranks)) return lacks_peers;
    const auto first = first_runs_.find(host);
    if (first == first_runs_.end()) return lacks_peers || in.quantity.sharing_hosts > 0;
    if (first->second == in.run) return pooled_;
    return lacks_peers || job_of(*first->second) != job_of(*in.run);
  }

  PartResult grade_member(const RunQuantity& in, const Quantity::Member& member) const {
    const Quantity& quantity = in.quantity;
    analysis::PeerComparison own = reference_.compare(member.rate);
    if (const auto failure = failed_against_.find(host_of(in, member)); failure != failed_against_.end())
      own = {.peers_rate = std::max(own.peers_rate, failure->second)};
    own.shortfall = 1 - member.rate.value / own.peers_rate;
    const bool beyond_noise = own.shortfall > rules_.standard_errors * member.rate.relative_error;
    PartResult row{.test = quantity.test,
                   .status = Status::pass,
                   .unit = "fraction",
                   .fault = quantity.fault,
                   .conditions = {.across_hosts = quantity.across_hosts, .quantity = quantity.key}};
    const bool fails = quantity.thresholds.front().crossed_by(own.shortfall);
    if (!stands_out(own, quantity.thresholds) || !(beyond_noise || fails)) return row;

    grade(row, own.shortfall, quantity.thresholds);
    const Results& results = in.run->results;
    row.part = part_of_ranks(quantity.kind, results, member.ranks);
    row.conditions.reference = own.peers_rate;
    row.conditions.slowdown = quantity.slowdown;
    const bool retested = first_runs_.contains(host_of(in, member)) && first_runs_.at(host_of(in, member)) != in.run;
    const std::string subject = quantity.kind == Part::Kind::gpu ? name_of_rank(results, member.ranks.front())
                                                                 : slurm_host_list(to_vector(row.part.hosts));
    row.detail = fmt::format("{}, in {}, is {:.0f}% below {}", subject, quantity.title, 100 * own.shortfall,
                             retested ? "the first run's" : "that in the other files");
    row.advice = retested ? "The repair has not brought these hosts up to the others. Keep them out of service."
                          : "These hosts were tested apart, and are slower than the others. Rerun them in one job with "
                            "a good host.";
    return row;
  }

  /// A link has two ends, so a slow one that its own run does not blame may be either's.
  static void join_links(Grades& slow, const RunQuantity& in) {
    if (!in.quantity.across_hosts || slow.rows.empty()) return;
    std::ranges::stable_sort(slow.rows, &PartResult::is_worse_than);
    Part& all = slow.rows.front().part;
    all.kind = Part::Kind::group;
    for (PartResult& other : std::span(slow.rows).subspan(1)) {
      all.hosts.merge(other.part.hosts);
      all.ranks.merge(other.part.ranks);
    }
    slow.rows.resize(1);
  }

  /// If most of the hosts that were sound before have slowed together, the evidence points at what they share.
  void blame_fleet_if_most_fell(Grades& slow, const RunQuantity& in) const {
    const auto was_sound = [&](const std::string& host) {
      const auto first = first_runs_.find(host);
      return first != first_runs_.end() && first->second != in.run && !failed_against_.contains(host);
    };
    const auto is_of_sound_host = [&](const PartResult& row) {
      return was_sound(table_.delivery.name_of(*row.part.hosts.begin()));
    };
    std::set<std::string> fallen_hosts;
    for (const PartResult& row : slow.rows) {
      if (is_of_sound_host(row)) fallen_hosts.insert(row.part.hosts.begin(), row.part.hosts.end());
    }
    const auto fallen = std::ranges::count_if(slow.rows, is_of_sound_host);
    const auto sound =
        std::ranges::count_if(in.quantity.members, [&](const auto& member) { return was_sound(host_of(in, member)); });
    if (fallen_hosts.size() < 2 || 2 * fallen <= sound) return;
    for (PartResult& row : slow.rows) {
      if (!is_of_sound_host(row)) continue;
      blame_the_fleet(row.part, "most of the fleet");
      row.advice =
          "Hosts that were sound have slowed together, so drain nothing. Find what changed with 'gpuaccept compare'.";
    }
  }

  void compare_run(const RunQuantity& in) {
    std::map<int, Status> named;  // by the run's own rows
    std::vector<Row*> without_peers;
    for (Row* row : own_rows_[in.run]) {
      if (row->status == Status::not_measured && !row->conditions.quantity.empty()) {
        if (row->conditions.quantity == in.quantity.key) without_peers.push_back(row);
      } else if (row->test == in.quantity.test && (row->status == Status::not_measured || row->fault == fault_of(in))) {
        for (const int rank : *row->ranks)
          named[rank] = worse(named.try_emplace(rank, row->status).first->second, row->status);
      }
    }
    Grades slow;
    PartResult pass{.test = in.quantity.test,
                    .status = Status::pass,
                    .detail = "keeps pace with the other runs' hosts",
                    .conditions = {.across_hosts = in.quantity.across_hosts, .quantity = in.quantity.key},
                    .ranks = std::vector<int>{}};
    bool compared_all = true;
    for (const Quantity::Member& member : in.quantity.members) {
      if (!needs_comparison(in, host_of(in, member), !without_peers.empty())) {
        compared_all = false;
        continue;
      }
      PartResult row = grade_member(in, member);
      const auto own = named.find(member.ranks.front());
      const bool told_already = own != named.end() && (own->second == Status::not_measured ||
                                                       own->second == Status::fail || own->second == row.status);
      if (row.status == Status::pass) append(*pass.ranks, member.ranks);
      if (row.status != Status::pass && !told_already) slow.add(std::move(row));
    }
    const auto is_outside_this_run = [&](const auto& host) {
      return table_.delivery.ranks_on(*in.run, host.first).empty();
    };
    for (Row* gap : without_peers)
      gap->replaced = compared_all && std::ranges::any_of(first_runs_, is_outside_this_run);
    if (!in.quantity.across_hosts) blame_fleet_if_most_fell(slow, in);
    join_links(slow, in);
    if (!pass.ranks->empty()) slow.add(pass);
    const std::size_t first_new = table_.rows.size();
    add_grades(table_, std::move(slow), *in.rule, in.run);
    for (std::size_t at = first_new; at < table_.rows.size(); ++at) {
      if (falls_short(table_.rows[at].status)) own_rows_[in.run].push_back(&table_.rows[at]);
    }
  }

  static std::string fault_of(const RunQuantity& in) {
    return in.quantity.fault.empty() ? std::string(in.rule->id) : in.quantity.fault;
  }

  void remember_failures(const RunQuantity& in) {
    for (const Row* row : own_rows_[in.run]) {
      if (!falls_short(row->status) || row->conditions.quantity != in.quantity.key) continue;
      for (const std::string& host : row->hosts)
        failed_against_[host] = std::max(failed_against_[host], row->conditions.reference);
    }
  }

  Table& table_;
  std::vector<const RunQuantity*> measured_;
  std::map<const Run*, std::vector<Row*>>& own_rows_;
  std::unordered_map<std::string, const Run*> first_runs_;  ///< by host
  analysis::PeerRules rules_;
  const RunQuantity& largest_;                    ///< the first of the runs with the most parts
  analysis::PeerGroupRate reference_;             ///< of all the first measurements
  bool pooled_ = false;                           ///< those are of several runs
  std::map<std::string, double> failed_against_;  ///< by host: the highest reference that it has fallen short of
};

}  // namespace

void compare_runs(Table& table) {
  std::map<const Rule*, std::map<const Run*, std::vector<Row*>>> own_rows;
  for (Row& row : table.rows) {
    if (severity(row.status) > severity(Status::pass)) own_rows[row.rule][row.run].push_back(&row);
  }
  std::ranges::stable_sort(table.quantities, {},
                           [&](const RunQuantity& each) { return table.delivery.place_of(*each.run); });
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const RunQuantity*>> by_key;
  for (const RunQuantity& each : table.quantities) by_key[{each.rule->id, each.quantity.key}].push_back(&each);
  for (const auto& [key, measured] : by_key) {
    if (measured.front()->run != measured.back()->run)
      QuantityComparison(table, measured, own_rows[measured.front()->rule]).compare();
  }
}

void follow_faulty_boards(Table& table) {
  std::map<std::string_view, std::vector<const Row*>> faults_by_uuid;
  for (const Row& row : table.rows) {
    const bool stays = row.status == Status::fail && row.conditions.stays_with_board;
    if (stays && row.run != nullptr && row.board != nullptr && !row.board->gpu_uuid.empty())
      faults_by_uuid[row.board->gpu_uuid].push_back(&row);
  }
  if (faults_by_uuid.empty()) return;
  for (const Run* run : table.delivery.runs()) {
    const Results& results = run->results;
    for (int rank = 0; rank < std::ssize(results.ranks) && !results.sweeps_only(); ++rank) {
      const auto faults = faults_by_uuid.find(results.ranks[rank].gpu_uuid);
      if (faults == faults_by_uuid.end()) continue;
      for (const Row* fault : faults->second) {
        const bool came_before = fault->run->results.provenance.start_time <= results.provenance.start_time;
        if (!came_before || table.fails_already(*fault->rule, results.ranks[rank], fault->fault)) continue;
        const PartResult again{
            .status = Status::fail,
            .source = Source::ours,
            .part = part_of_gpu(results, rank),
            .fault = fault->fault,
            .detail = fmt::format("{}, is the board that failed this in {}", name_of_rank(results, rank), fault->file),
            .advice = "Such a fault stays with the board. Only another board, or a waiver, clears it."};
        add_grades(table, again, *fault->rule, run);
      }
    }
  }
}

}  // namespace gpuaccept::acceptance
