#pragma once

#include "reporting/criteria/toml_document.hpp"
#include "reporting/criteria/waivers.hpp"

namespace gpuaccept::acceptance {

/// The [[waiver]] tables of a file of waivers or of a baseline. With no `check_ids`, any check is taken.
Waivers waivers_in(const toml::node& node, const std::vector<std::string>& check_ids);

}  // namespace gpuaccept::acceptance
