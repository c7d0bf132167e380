#pragma once

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// Turns a scheduled step into one that fills `program.checks`, and that depends on no step before it: the weights and
/// the FP8 scales stay as the reset left them. So any one step can be replayed, in whatever order the collectives
/// summed.
void add_step_checks(Program& program, const ProgramSpec& spec);

/// Ends the reset with the checksum that the first update must find. The optimiser's state is zero, and adds nothing.
void add_reset_checks(Program& program, const Tensor& narrow_weights);

/// Gives the step a Glitch on one gradient, as soon as backward has written it.
void add_glitch(Program& program);

}  // namespace gpuaccept::models
