#pragma once

#include <string_view>

// What the writer and the reader of results files must agree on. docs/results-format.md describes the layout.

namespace gpuaccept::store {

inline constexpr std::string_view format_name = "gpuaccept";
inline constexpr int schema_version = 1;
/// Root attributes with this prefix hold Provenance::versions.
inline constexpr std::string_view version_prefix = "version_";
/// And with this one, Provenance::library_paths.
inline constexpr std::string_view path_prefix = "path_";

}  // namespace gpuaccept::store
