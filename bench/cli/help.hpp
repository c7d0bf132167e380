#pragma once

#include <string>
#include <vector>

#include "bench/cli/command.hpp"

// Every form of help is made from the table of commands, so that none can fall behind it.

namespace gpuaccept::cli {

std::string overview_of(const std::vector<Command>& commands);
std::string help_of(const Command& command);
/// In roff, for section 1.
std::string man_page_of(const std::vector<Command>& commands, const std::string& version);
std::string bash_completion_of(const std::vector<Command>& commands);

}  // namespace gpuaccept::cli
