#pragma once

#include <deque>
#include <tuple>

#include "reporting/rules/rule.hpp"
#include "reporting/verdict/delivery.hpp"
#include "reporting/verdict/soak_credit.hpp"

namespace gpuaccept::acceptance {

/// A result of one rule on one part, with what the judge's steps learn about it.
struct Row : PartResult {
  const Rule* rule = nullptr;
  const Run* run = nullptr;                ///< null for a log, a summary, and what no run measured
  const TrainingTest* training = nullptr;  ///< the test that it is about, if it is about one

  const Rank* board = nullptr;  ///< the GPU that it names, where that is certain
  std::size_t origin = 0;       ///< a rule may give one result for several parts, and their rows share this number

  const Run* retest = nullptr;  ///< the run that replaced it; or else the last one that was not enough
  std::string retest_remark;    ///< what that run showed, or why it was not enough

  std::vector<const Row*> causes;  ///< the rows of which it is an effect
  bool excused = false;            ///< those causes are shown to be the only ones, so its other hosts are not held back
  bool derived = false;            ///< a gap that the judge found, since no row covers its host
  const Run* plan_owed = nullptr;  ///< for such a gap, the run whose tests the host has not had

  /// It keeps a verdict from PASS, unless a retest replaces it.
  bool is_open() const { return !replaced && (falls_short(status) || is_gap()); }
  /// The rows that agree in this are shown as one check.
  auto check_key() const {
    return std::tuple(rule, run, std::string_view(id), std::string_view(test), conditions.of_collectives, derived);
  }
};

/// A quantity, and where it was measured.
struct RunQuantity {
  const Rule* rule;
  const Run* run;
  const TrainingTest* training;
  Quantity quantity;
};

/// All the rows. Everything else in a verdict is a view of them.
class Table {
 public:
  Table(const Case& its_case, const Delivery& its_delivery);
  Table(const Table&) = delete;  // rows point to each other
  Table(Table&&) = default;

  /// Completes a rule's result, and gives each GPU or host that it names a row of its own.
  void add(Row row);
  /// Whether a row fails this GPU for this fault already.
  bool fails_already(const Rule& rule, const Rank& board, const std::string& fault) const {
    return failures_.contains({&rule, &board, fault});
  }

  const Policy& policy() const { return the_case.criteria.policy; }

  const Case& the_case;
  const Delivery& delivery;
  SoakLedger soaks;
  std::deque<Row> rows;
  std::vector<RunQuantity> quantities;
  std::vector<std::string> notes;

 private:
  void add_for_each_gpu(const Row& row);
  void add_for_each_host(const Row& row);
  void keep(Row row);
  std::vector<const Rank*> boards_on(const std::string& host, const Row& row) const;

  std::size_t results_ = 0;
  std::set<std::tuple<const Rule*, const Rank*, std::string>> failures_;
};

}  // namespace gpuaccept::acceptance
