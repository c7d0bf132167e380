#pragma once

#include <string_view>

// What the writer and the reader of results files must agree on. docs/results-format.md describes the layout.

namespace gpuaccept::store {

inline constexpr std::string_view format_name = "gpuaccept";
inline constexpr int schema_version = 1;
/// Root attributes with this prefix hold Provenance::versions.
inline constexpr std::string_view version_prefix = "version_";

}  // namespace gpuaccept::store
