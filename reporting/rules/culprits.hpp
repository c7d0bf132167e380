#pragma once

#include <string>
#include <vector>

#include "reporting/results/verdict.hpp"

namespace gpuaccept::acceptance {

/// "node17, GPU 3, serial 1654922006536", or "node17, rank 5" on CPUs.
std::string name_of_part(const Results& results, int rank);

/// Tells of the first few in a check's detail, and counts the rest.
class CulpritList {
 public:
  /// Whether the next one's text will be shown.
  bool has_room() const { return count_ < most_told; }
  void add(const std::string& text);
  bool empty() const { return count_ == 0; }
  std::string text() const;

 private:
  static constexpr int most_told = 4;
  int count_ = 0;
  std::string told_;
};

}  // namespace gpuaccept::acceptance
