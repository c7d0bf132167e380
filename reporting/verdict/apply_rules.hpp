#pragma once

#include "reporting/rules/rule.hpp"

namespace gpuaccept::acceptance {

/// Every rule's checks of the evidence, all taken as one occasion, with its findings and figures. It sets neither the
/// outcome nor the culprits.
Verdict apply_rules(const Evidence& evidence, const Criteria& criteria);

/// Fills in what the checks' rule and run say of them all.
Checks stamped(Checks checks, const Rule& rule, const std::string& file);

}  // namespace gpuaccept::acceptance
