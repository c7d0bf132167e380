#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models::cuda {

/// A library offered an algorithm, then called it unsupported when asked to run it. The GPU is unharmed.
class AlgorithmRefused : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

/// The algorithms that a library offers for one op, in the order that its heuristics favour.
struct Candidates {
  std::string problem;  ///< equal for ops that differ only in their addresses
  int count = 0;
  std::function<Kernel(int)> bind;  ///< gives an empty kernel for a candidate that turns out not to suit
};

/// The tuned candidate, or else the first that suits. Throws Unsupported if none does.
Kernel choose(const Candidates& candidates, const Tuning& tuning);

/// Times `runs` runs of the first few that suit, and returns the fastest one's number. One that fails is passed over.
int find_fastest(const Candidates& candidates, int runs, Backend& backend);

}  // namespace gpuaccept::models::cuda
