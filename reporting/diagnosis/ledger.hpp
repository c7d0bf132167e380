#pragma once

#include <array>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "reporting/diagnosis/names.hpp"
#include "reporting/diagnosis/text.hpp"
#include "reporting/results/finding.hpp"

namespace gpuaccept::logs {

/// How much a line tells. One fault sets off many lines, and only the most telling are reported.
enum class Weight {
  direct,       ///< names a fault
  echo,         ///< repeats one; reported only if no direct line has its id
  consequence,  ///< what the victims of a fault print; reported only if nothing above ended the job
  vague,        ///< says only that something failed; reported only if nothing above did
  aftermath,    ///< how any failure may end a process; reported only if nothing else is known
  survived,     ///< the job got over it; it warns, unless some other line has its id
};

inline constexpr std::size_t weights = 6;

/// What a message means.
struct Meaning {
  std::string_view id;
  Weight weight = Weight::direct;
  bool blames_peer = false;  ///< the host that prints it is not the one at fault
  bool fails = true;
};

struct Sighting {
  Meaning fault;
  Name origin = no_name;  ///< who printed it
  Name peer = no_name;
  std::string_view part;
  int count = 1;  ///< 0 for the further lines of an event that is already counted
};

/// Groups sightings by id, in bounded memory, and decides whom they blame.
class Ledger {
 public:
  void add(const Sighting& sighting, const Line& line);
  /// Whether the job got over a fault that it printed between two lines.
  using Survived = std::function<bool(const Meaning&, std::int64_t first_line, std::int64_t last_line)>;
  /// Takes in the faults that one job printed into one input. Returns whether any of them would have failed, had the
  /// job not got over it.
  bool absorb(const Ledger& faults, const Survived& survived);
  /// Whether the program failed by its own doing before any rank complained of a peer.
  bool begins_with_own_error(const Survived& survived) const;
  /// Those that blame themselves.
  std::set<Name> culprits() const;
  /// Whether a fault of this weight or a greater one ended the job.
  bool explains_failure(Weight weight) const;
  std::vector<Finding> findings(const Names& names, const std::vector<std::string>& files) const;

 private:
  struct Tally {
    std::int64_t count = 0;
    bool fails = false;
    bool blames_peer = false;
    int file = 0;
    std::int64_t line_number = 0;
    std::int64_t last_line_number = 0;
    std::string line;
    std::unordered_set<std::uint64_t> witnesses;  ///< origin << 32 | peer
    std::set<std::pair<Name, std::string>> parts;
  };
  struct IdHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Tallies = std::unordered_map<std::string, Tally, IdHash, std::equal_to<>>;

  const Tallies& tallies(Weight weight) const { return tallies_[static_cast<std::size_t>(weight)]; }
  void merge(const std::string& id, const Tally& tally, Weight weight);
  /// The first line on which the program failed by its own doing, and did not get over it.
  std::int64_t line_of_own_error(const Survived& survived) const;
  void name_culprits(const Tally& tally, const Names& names, Finding& finding) const;

  std::array<Tallies, weights> tallies_;
  std::size_t witnesses_ = 0;
  std::set<Name> died_of_own_error_;  ///< their peers' complaints, in any file, do not blame them
};

}  // namespace gpuaccept::logs
