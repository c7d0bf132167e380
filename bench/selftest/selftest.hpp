#pragma once

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "bench/training/workload.hpp"
#include "models/verify/checks.hpp"
#include "reporting/results/self_test.hpp"

namespace gpuaccept::selftest {

using Item = SelfTestItem;

/// Every op and model in every precision that the device offers. A failure never stops the rest.
/// The CPU is the reference itself, so there the ops are checked against finite differences.
/// `guarded` puts guard bytes round each buffer. They show a stray write, but hide a stray read from a sanitizer.
std::vector<Item> check_everything(runtime::Job& job, const runtime::Device& device,
                                   const training::Capabilities& capabilities, bool guarded);

/// Only what `spec` will use. Throws unless it all passes.
void require_working_build(runtime::Job& job, const runtime::Device& device, const training::Capabilities& capabilities,
                           const models::ProgramSpec& spec);

/// Every rank calls this together. It throws if the communicator does, since its peers could then not go on.
Item check_all_reduce(runtime::Job& job, const runtime::Device& device);

}  // namespace gpuaccept::selftest
