#pragma once

#include <string_view>

#include "reporting/text/lists.hpp"

namespace gpuaccept::store {

/// Tables are read and written through pointers, so that records from many lists can form one without being copied.
auto rows_of(auto& records) {
  return each_of(records, [](auto& record) { return &record; });
}

/// The layout of a table that holds a list for each rank, or for each host.
struct ListColumns {
  const char* axis;
  const char* owner;        ///< the column that tells whose each record is
  std::string_view except;  ///< a field that the table has no use for
};

}  // namespace gpuaccept::store
