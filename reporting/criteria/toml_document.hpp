#pragma once

#include <string>
#include <string_view>

#include <toml++/toml.h>

// Slow to compile: only for the files of this folder that read TOML.

namespace gpuaccept::acceptance {

/// Parses a file's bytes. Throws InputError with `file` and the line.
toml::table parse_toml(std::string_view bytes, const std::string& file);

/// In quotes, with whatever escapes it needs.
std::string toml_string(const std::string& text);

/// Throws InputError: "FILE, line N: problem".
[[noreturn]] void refuse_at(const toml::node& node, const std::string& problem);

}  // namespace gpuaccept::acceptance
