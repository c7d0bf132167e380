#pragma once

#include <span>
#include <string>

#include "models/backend/executor.hpp"
#include "models/verify/op_cases.hpp"

// Checks of a back end's arithmetic. Each throws if the back end does.
namespace gpuaccept::models {

/// The worst of what a check compared.
struct Discrepancy {
  std::string what;
  double error = 0;  ///< relative to the size of the right answer; infinite for a NaN
  double tolerance = 1;

  bool acceptable() const { return error <= tolerance; }
  void keep_worse(const Discrepancy& other) {
    if (what.empty() || other.error / other.tolerance > error / tolerance) *this = other;
  }
};

/// max |actual - expected| / max |expected|, which notices a single wrong element. Places where `expected` is NaN
/// are padding that no op writes, and are left out.
double largest_error(std::span<const float> actual, std::span<const float> expected);
/// |actual - expected| / |expected| as vectors, which forgives a few ReLUs that rounding has tipped the other way.
double vector_error(std::span<const float> actual, std::span<const float> expected);

/// The error that rounding may give one op.
double op_tolerance(Precision precision);

/// The case in `precision` on `device`, against fp32 on `reference`.
Discrepancy check_op(const OpCase& op_case, Precision precision, Backend& device, Backend& reference,
                     Index guard_bytes = 256);

/// Every gradient of the case against central differences of its forward pass, in fp32.
Discrepancy check_gradients(const OpCase& op_case, Backend& backend);

/// The losses and first gradients of three training steps on `device`, against fp32 on `reference`.
Discrepancy check_training(const ProgramSpec& spec, Backend& device, Backend& reference,
                           const Communicate& device_link = {}, const Communicate& reference_link = {}, int rank = 0,
                           int ranks = 1);

/// Three recorded steps against the same steps launched one op at a time. `device` must be deterministic.
Discrepancy check_replay(const ProgramSpec& spec, Backend& device);

/// One step of a tuned and prepared `executor` against the algorithms of `plain`, a second back end on the same device:
/// the result of each library op, the loss, and each parameter's gradient. It works in the executor's own memory, takes
/// about three steps' time, and communicates nothing. Reset the executor afterwards.
Discrepancy check_tuned_step(const ProgramSpec& spec, Executor& executor, Backend& plain);

}  // namespace gpuaccept::models
