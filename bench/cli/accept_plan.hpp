#pragma once

#include "bench/cli/criteria_flags.hpp"
#include "bench/cli/run_spec.hpp"
#include "bench/fabric/fabric.hpp"
#include "bench/plans/ladder.hpp"

namespace gpuaccept::cli {

struct PlanText {
  std::string name;  ///< a built-in one's, or the file's
  std::string toml;
  std::optional<CriteriaInFile> criteria;  ///< of the results that it was taken from
};

/// What --plan names. Throws InputError.
PlanText load_plan(const Arguments& arguments);

/// A plan with the command line's flags laid over it, fitted to an allocation.
struct FittedPlan {
  struct Test {
    plans::LadderStep step;
    training::ResolvedWorkload workload;
    training::Timing timing;
    bool soak = false;
  };

  fabric::FabricSpec fabric;
  std::vector<Test> tests;  ///< with the rows that do not fit
};

/// `hosts` has each rank's. Throws InputError.
FittedPlan fit_plan(const PlanText& text, const Arguments& arguments, const training::Capabilities& capabilities,
                    const std::vector<std::string>& hosts);

/// `accept --dry-run`: the plan and its duration, for the shape that --nodes and --gpus-per-node state.
void print_fitted_plan(const PlanText& text, const Arguments& arguments);

}  // namespace gpuaccept::cli
