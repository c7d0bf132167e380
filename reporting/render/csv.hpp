#pragma once

#include <array>
#include <functional>
#include <string_view>

#include "reporting/results/verdict.hpp"

// Tidy tables: one header, one observation a row, units in the columns' names, and an empty cell for what is unknown.

namespace gpuaccept::render {

/// Gets a table in pieces, since a soak's steps make gigabytes.
using CsvSink = std::function<void(std::string_view)>;

template <typename Record>
struct CsvTable {
  std::string_view name;
  void (*write)(const Record&, const CsvSink&);
};

extern const std::array<CsvTable<Results>, 6> measurement_tables;
extern const std::array<CsvTable<Verdict>, 2> verdict_tables;

}  // namespace gpuaccept::render
