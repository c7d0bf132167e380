#pragma once

#include "models/backend/executor.hpp"
#include "tests/support/catch.hpp"

// What a checked step must do on every back end.

namespace gpuaccept::testing {

/// A checked step on one device, without its collectives.
class LoneCheckedStep {
 public:
  LoneCheckedStep(models::Backend& backend, models::ProgramSpec spec)
      : executor_(backend, program_of(std::move(spec))) {
    executor_.prepare();
  }

  /// Returns the checks that the reset left.
  models::StepChecks reset(std::uint64_t seed, std::uint64_t batch = 0) {
    executor_.reset(seed, false, 1);
    executor_.go_to_batch(batch);
    return checks();
  }

  models::StepChecks step() {
    executor_.step_launcher({})();
    return checks();
  }

  void flip_a_bit_of(const models::Tensor& tensor) {
    std::uint8_t byte = 0;
    void* last = executor_.addresses().of(tensor.from(tensor.count - 1));
    executor_.backend().download(&byte, last, 1);
    byte ^= 1U;
    executor_.backend().upload(last, &byte, 1);
  }

  const models::Program& program() const { return executor_.program(); }

 private:
  static models::Program program_of(models::ProgramSpec spec) {
    spec.checked = spec.can_glitch = true;
    return models::build_program(spec);
  }

  models::StepChecks checks() {
    models::StepChecks values;
    executor_.backend().download(&values, executor_.addresses().of(program().checks), sizeof values);
    return values;
  }

  models::Executor executor_;
};

inline models::CheckedUpdate last_update_of(const models::Program& program) {
  models::CheckedUpdate last;
  for (const models::Instruction& instruction : program.step) {
    if (const auto* update = std::get_if<models::CheckedUpdate>(std::get_if<models::Op>(&instruction.action)))
      last = *update;
  }
  return last;
}

inline void check_a_checked_step(models::Backend& backend, const models::ProgramSpec& spec) {
  LoneCheckedStep device(backend, spec);
  const models::StepChecks at_reset = device.reset(5);
  const models::StepChecks first = device.step();
  const models::StepChecks second = device.step();
  CHECK((first.state_read == at_reset.state_written && second.state_read == first.state_written));
  CHECK(first.gradients != second.gradients);

  INFO("the second step must need no first one, and a glitch must show once");
  device.reset(5, 1);
  CHECK(device.step().gradients == second.gradients);
  device.reset(5);
  device.flip_a_bit_of(device.program().glitch_mask);
  CHECK(device.step().gradients != first.gradients);
  models::StepChecks before = device.step();
  CHECK(before.gradients == second.gradients);

  const models::CheckedUpdate update = last_update_of(device.program());
  for (const models::Tensor& kept : {update.velocity, update.variance, update.weights, update.narrow_weights}) {
    if (!kept) continue;
    device.flip_a_bit_of(kept);
    const models::StepChecks after = device.step();
    CHECK(after.state_read != before.state_written);
    before = after;
  }
}

}  // namespace gpuaccept::testing
