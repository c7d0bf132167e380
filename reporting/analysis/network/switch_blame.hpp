#pragma once

#include "reporting/analysis/network/faulty_ends.hpp"

// The steps of find_faulty_ends() that blame a switch.

namespace gpuaccept::analysis {

/// One search, as its steps share it.
struct EndSearch {
  const std::vector<Trial>& trials;
  SearchRules rules;
  std::vector<int> ends;           ///< of all the trials, sorted
  std::vector<bool> suspected;     ///< [end]: no good trial has cleared it
  std::vector<const Trial*> open;  ///< the trials that nothing has explained yet, good ones included
  Blame blame;
};

void blame_named_switches(EndSearch& search, const Wiring& wiring);
void blame_inferred_switches(EndSearch& search, const Wiring& wiring);
/// Takes those out of `blame.ends` that a switch would explain as well, and blames the switch.
void blame_shared_switches(EndSearch& search, const Wiring& wiring);

}  // namespace gpuaccept::analysis
