// The order's terms in the table: the gaps for those that no row shows, and the view that a certificate prints.
#include <cmath>

#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

using NodeNames = std::set<std::string>;
using TermRows = std::vector<const Row*>;

/// The standing rows, by their term. A fault that DCGM found counts under `hardware_errors`, and breaks its term too.
std::map<std::string, TermRows> rows_by_term(const Table& table) {
  std::map<std::string, TermRows> rows;
  for (const Row& row : table.rows) {
    if (row.replaced || row.status == Status::not_applicable) continue;
    if (!row.term.key.empty()) rows[row.term.key].push_back(&row);
    if (row.finding && row.finding->id.starts_with("dcgm.")) rows[term::dcgm].push_back(&row);
  }
  return rows;
}

NodeNames nodes_up_to(const Table& table, Node::Status worst) {
  NodeNames nodes;
  for (const auto& [host, status] : node_statuses(table)) {
    if (status <= worst && !table.delivery.machines().at(host).boards.empty()) nodes.insert(host);
  }
  return nodes;
}

/// Which of some nodes the rows of one term are about, as those nodes are now.
class TermEvidence {
 public:
  TermEvidence(const Table& table, const OrderedTerm& term, const TermRows& rows, const NodeNames& nodes)
      : table_(table), term_(term), rows_(rows), nodes_(nodes) {}

  /// The nodes with a present board that none of the rows is about.
  NodeNames lacking() const {
    std::set<std::pair<const Run*, int>> ranks;
    NodeNames lacking = nodes_;
    for (const Row* row : rows_) {
      if (row->finding) continue;  // a failed test of DCGM does not tell which others ran
      for (const int rank : *row->ranks) ranks.emplace(row->run, rank);
      if (row->run != nullptr) continue;
      for (const std::string& host : row->hosts) lacking.erase(host);
    }
    const auto has_row = [&](const Board& board) {
      return std::ranges::any_of(board.appearances, [&](const auto& seen) {
        return ranks.contains({seen.run, seen.rank});
      });
    };
    std::erase_if(lacking, [&](const std::string& host) {
      return std::ranges::all_of(table_.delivery.machines().at(host).boards, has_row);
    });
    return lacking;
  }

  bool is_enough() const {
    switch (term_.shown) {
      case OrderedTerm::Shown::on_each_node:
        return !rows_.empty() && lacking().empty();
      case OrderedTerm::Shown::on_nearly_all:
        return !rows_.empty() && is_nearly_all(rows_);
      case OrderedTerm::Shown::on_nearly_all_together:
        return std::ranges::any_of(rows_, [&](const Row* row) { return is_nearly_all({row}); });
      case OrderedTerm::Shown::for_the_whole:
        return !rows_.empty();
    }
    return false;
  }

  /// Whether the row is about one of the nodes, or about the delivery as a whole.
  bool touches(const Row& row) const {
    const auto is_one = [&](const std::string& host) { return nodes_.contains(host); };
    return term_.shown == OrderedTerm::Shown::for_the_whole || row.hosts.empty() ||
           std::ranges::any_of(row.hosts, is_one);
  }

  /// Whether its reading speaks for the nodes. A pass on a few of them does not, for a rate of the whole network.
  bool speaks_for_them(const Row& row) const {
    const bool needs_them_together = term_.shown == OrderedTerm::Shown::on_nearly_all_together;
    return touches(row) && (row.status != Status::pass || !needs_them_together || is_nearly_all({&row}));
  }

 private:
  bool is_nearly_all(const TermRows& rows) const {
    NodeNames had;
    for (const Row* row : rows) {
      for (const std::string& host : row->hosts) {
        if (nodes_.contains(host) && row->run != nullptr && table_.delivery.had_present_machine(*row->run, host))
          had.insert(host);
      }
    }
    const double share = table_.policy().value(coverage_limits::nodes_together);
    return static_cast<double>(had.size()) + rounding_error >= share * static_cast<double>(nodes_.size());
  }

  const Table& table_;
  const OrderedTerm& term_;
  const TermRows& rows_;
  const NodeNames& nodes_;
};

/// A row on these hosts; or with none, on the delivery as a whole.
void add_row_of_term(Table& table, const NodeNames& hosts, Row row) {
  row.rule = &rules::order;
  row.required = row.derived = true;
  row.hosts = to_vector(hosts);
  if (hosts.empty()) row.part.kind = Part::Kind::cluster;
  table.add(std::move(row));
}

/// The soak has no rule, since only all the runs together show it.
void grade_soak(Table& table, const OrderedTerm& term) {
  const double ordered_hours = table.the_case.criteria.order.soak_hours;
  std::map<double, NodeNames> by_hours;
  for (const std::string& host : nodes_up_to(table, Node::Status::untested))
    by_hours[table.soaks.seconds_of(host) / 3600].insert(host);
  for (const auto& [hours, hosts] : by_hours) {
    Row row{
        {.status = Status::pass, .detail = "the ordered soak was done", .term = rate_reading(term.key, hours, "h")}};
    if (hours + rounding_error < ordered_hours) {
      row.status = Status::not_measured;
      row.detail = fmt::format("a soak of {} was ordered, and the GPUs of {} have had {}", term.ordered,
                               slurm_host_list(to_vector(hosts)), hours > 0 ? duration_of(3600 * hours) : "none");
      row.advice = term.advice;
      row.plan_owed = table.soaks.owed_in();
      row.conditions.across_hosts = table.delivery.machines().size() > 1;
    }
    add_row_of_term(table, hosts, std::move(row));
  }
}

Row gap_in(const OrderedTerm& term, const std::string& where) {
  return {
      {.detail = fmt::format("the order asks for {} ({}), and nothing shows it {}", term.ordered, term.title, where),
       .advice = term.advice,
       .conditions = {.plan_repeats_it = term.key != term::dcgm},
       .term = {term.key}}};
}

Term::State state_by(const Row& row) {
  if (row.status == Status::pass) return Term::State::holds;
  if (row.status == Status::not_measured) return Term::State::not_shown;
  if (row.status == Status::fail) return Term::State::broken;
  // A group that a waived part held back has become a warning too.
  return row.waived || row.excused ? Term::State::waived : Term::State::holds_with_warning;
}

/// The worst figure; or where the readings are names, each of them. A shortfall goes before any pass.
std::string measured_in(TermRows rows) {
  std::erase_if(rows, [](const Row* row) { return row->term.text.empty(); });
  if (rows.empty()) return "";
  std::ranges::stable_sort(rows, {},
                           [](const Row* row) { return std::pair(row->status == Status::pass, row->term.value); });
  if (rows.front()->term.value) return rows.front()->term.text;
  std::vector<std::string> names;
  for (const Row* row : rows) {
    if (std::ranges::count(names, row->term.text) == 0) names.push_back(row->term.text);
  }
  return short_list(names, 2);
}

Term view_of(const OrderedTerm& ordered, const TermRows& rows, const TermEvidence& evidence) {
  Term term{ordered.key, ordered.title, ordered.ordered};
  term.state = evidence.is_enough() ? Term::State::holds : Term::State::not_shown;
  NodeNames hosts;
  TermRows readings;
  for (const Row* row : rows) {
    if (evidence.speaks_for_them(*row)) readings.push_back(row);
    if (evidence.touches(*row)) {
      term.state = std::max(term.state, state_by(*row));
    } else if (state_by(*row) >= Term::State::not_shown) {
      term.state = std::max(term.state, Term::State::holds_in_part);
    }
    if (row->status != Status::pass) hosts.insert(row->hosts.begin(), row->hosts.end());
  }
  term.measured = measured_in(std::move(readings));
  term.hosts = to_vector(hosts);
  return term;
}

/// The ordered nodes were bought to be used, so it is not enough that they have arrived.
void count_accepted_nodes(Term& term, const Order& order, const NodeNames& accepted) {
  NodeNames others(order.hosts.begin(), order.hosts.end());
  for (const std::string& host : accepted) others.erase(node_name(host));
  term.measured += fmt::format(", {} accepted", grouped(static_cast<double>(order.hosts.size() - others.size())));
  term.hosts = to_vector(others);
  if (!others.empty())
    term.state = std::max(term.state, accepted.empty() ? Term::State::not_shown : Term::State::holds_in_part);
}

}  // namespace

void require_ordered_terms(Table& table) {
  const std::vector<OrderedTerm> terms = terms_of(table.the_case.criteria.order);
  if (terms.empty()) return;
  if (const auto soak = std::ranges::find(terms, term::soak, &OrderedTerm::key); soak != terms.end())
    grade_soak(table, *soak);
  std::map<std::string, TermRows> rows = rows_by_term(table);
  // No gap could make a rejected node's status worse.
  const NodeNames candidates = nodes_up_to(table, Node::Status::untested);
  for (const OrderedTerm& term : terms) {
    if (term.shown != OrderedTerm::Shown::on_each_node) continue;
    const NodeNames lacking = TermEvidence(table, term, rows[term.key], candidates).lacking();
    if (!lacking.empty()) add_row_of_term(table, lacking, gap_in(term, "on " + slurm_host_list(to_vector(lacking))));
  }
  const NodeNames accepted = nodes_up_to(table, Node::Status::waived);
  for (const OrderedTerm& term : terms) {
    const TermRows& own = rows[term.key];
    if (term.shown == OrderedTerm::Shown::on_each_node || (term.is_implied && own.empty())) continue;
    const auto blocks_a_pass = [](const Row* row) { return row->status == Status::fail || row->is_gap(); };
    if (std::ranges::any_of(own, blocks_a_pass) || TermEvidence(table, term, own, accepted).is_enough()) continue;
    add_row_of_term(table, {}, gap_in(term, own.empty() ? "in these results" : "on nearly all the accepted nodes"));
  }
}

std::vector<Term> terms_in(const Table& table) {
  const Order& order = table.the_case.criteria.order;
  if (order.empty()) return {};
  std::map<std::string, TermRows> rows = rows_by_term(table);
  const NodeNames accepted = nodes_up_to(table, Node::Status::waived);
  // With no node accepted a term must not hold for want of nodes, so then all of them count.
  const NodeNames nodes = accepted.empty() ? nodes_up_to(table, Node::Status::rejected) : accepted;
  std::vector<Term> terms;
  for (const OrderedTerm& ordered : terms_of(order)) {
    const TermRows& own = rows[ordered.key];
    if (ordered.is_implied && own.empty()) continue;
    Term& term = terms.emplace_back(view_of(ordered, own, TermEvidence(table, ordered, own, nodes)));
    if (term.key == term::hosts) count_accepted_nodes(term, order, accepted);
  }
  return terms;
}

}  // namespace gpuaccept::acceptance
