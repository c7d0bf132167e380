#pragma once

#include <string>

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::cli {

/// Writes the report of the evidence's one results file beside it, and returns a line that names it. A failure is only
/// a warning, since 'gpuaccept report' can make it again. With `overwrite` it replaces an earlier report; it never
/// replaces another file.
std::string write_report_beside(const acceptance::Evidence& evidence, const acceptance::Criteria& criteria,
                                const Verdict& verdict, bool overwrite);

}  // namespace gpuaccept::cli
