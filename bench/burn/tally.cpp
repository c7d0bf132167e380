#include "bench/burn/tally.hpp"

#include <algorithm>

namespace gpuaccept::burn {
namespace {

constexpr std::size_t formats = models::number_format_names.size();

/// How often each digest came.
class Votes {
 public:
  void add(std::uint64_t digest) {
    const int count = ++counts_[digest];
    ++voters_;
    tied_ = count == most_ || (tied_ && count < most_);
    if (count <= most_) return;
    most_ = count;
    leader_ = digest;
  }

  int voters() const { return voters_; }
  std::uint64_t leader() const { return leader_; }
  bool is_tied() const { return tied_; }

 private:
  std::map<std::uint64_t, int> counts_;
  std::uint64_t leader_ = 0;
  int voters_ = 0;
  int most_ = 0;
  bool tied_ = false;
};

std::vector<ProductTally> empty_tallies(const std::vector<RankRounds>& by_rank) {
  std::vector<ProductTally> tallies;
  std::map<std::string_view, int> first_ranks;  // by kind
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const int peer_group = first_ranks.try_emplace(by_rank[rank].kind, rank).first->second;
    for (const std::string_view format : models::number_format_names)
      tallies.push_back({rank, std::string(format), peer_group});
  }
  return tallies;
}

ProductTally& tally_of(std::vector<ProductTally>& tallies, std::size_t rank, models::NumberFormat format) {
  return tallies[rank * formats + static_cast<std::size_t>(format)];
}

/// A rank that disagrees with itself is known to be wrong, and has no vote.
bool has_vote(const RoundResult& own) { return own.products > 0 && !own.exact && own.wrong == 0; }

bool add_round(std::vector<ProductTally>& tallies, const std::vector<RankRounds>& by_rank, std::size_t round) {
  bool went_wrong = false;
  std::map<std::pair<int, models::NumberFormat>, Votes> votes_of_peers;
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const RoundResult& own = by_rank[rank].rounds[round];
    ProductTally& tally = tally_of(tallies, rank, own.format);
    tally.products += own.products;
    if (own.exact) tally.exact += own.products;
    (own.exact ? tally.wrong_exact : tally.unrepeated) += own.wrong;
    went_wrong = went_wrong || own.wrong > 0;
    if (has_vote(own)) votes_of_peers[{tally.peer_group, own.format}].add(own.digest);
  }
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    const RoundResult& own = by_rank[rank].rounds[round];
    if (!has_vote(own)) continue;
    ProductTally& tally = tally_of(tallies, rank, own.format);
    const Votes& votes = votes_of_peers.at({tally.peer_group, own.format});
    if (votes.voters() > 1) tally.compared += own.products;
    if (!votes.is_tied() && own.digest == votes.leader()) continue;
    (votes.is_tied() ? tally.disputed : tally.outvoted) += own.products;
    went_wrong = true;
  }
  return went_wrong;
}

}  // namespace

RoundResult result_of_round(models::NumberFormat format, const std::vector<std::uint64_t>& digests,
                            std::optional<std::uint64_t> exact_digest) {
  Votes votes;
  for (const std::uint64_t digest : digests) votes.add(digest);
  const auto right = static_cast<std::int32_t>(std::ranges::count(digests, exact_digest.value_or(votes.leader())));
  return {votes.leader(), votes.voters(), votes.voters() - right, format, exact_digest.has_value()};
}

bool add_to_tallies(std::vector<ProductTally>& tallies, const std::vector<RankRounds>& by_rank) {
  if (by_rank.empty()) return false;
  if (tallies.empty()) tallies = empty_tallies(by_rank);
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    for (const auto& [format, reason] : by_rank[rank].refusals) tally_of(tallies, rank, format).refusal = reason;
  }
  bool went_wrong = false;
  for (std::size_t round = 0; round < by_rank.front().rounds.size(); ++round)
    went_wrong = add_round(tallies, by_rank, round) || went_wrong;
  return went_wrong;
}

}  // namespace gpuaccept::burn
