#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

// Bytes for the control plane. All ranks run one build, so plain data travels as it lies in memory.
namespace gpuaccept::collectives {

template <typename Plain>
std::string to_bytes(std::span<const Plain> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename Plain>
std::vector<Plain> from_bytes(std::string_view bytes) {
  std::vector<Plain> values(bytes.size() / sizeof(Plain));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(Plain));
  return values;
}

/// Several strings as one, each after its length.
inline std::string pack(const std::vector<std::string>& parts) {
  std::string bytes;
  for (const std::string& part : parts) {
    const std::uint64_t size = part.size();
    bytes += to_bytes(std::span(&size, 1));
    bytes += part;
  }
  return bytes;
}

inline std::vector<std::string> unpack(std::string_view bytes) {
  std::vector<std::string> parts;
  while (!bytes.empty()) {
    const std::uint64_t size = from_bytes<std::uint64_t>(bytes.substr(0, sizeof size)).at(0);
    parts.emplace_back(bytes.substr(sizeof size, size));
    bytes = bytes.substr(sizeof size + size);
  }
  return parts;
}

}  // namespace gpuaccept::collectives
