#pragma once

#include <string_view>
#include <vector>

namespace gpuaccept::store {

/// Tables are read and written through pointers, so that records from many lists can form one without being copied.
auto rows_of(auto& records) {
  std::vector<decltype(records.data())> rows;
  rows.reserve(records.size());
  for (auto& record : records) rows.push_back(&record);
  return rows;
}

/// The layout of a table that holds a list for each rank, or for each host.
struct ListColumns {
  const char* axis;
  const char* owner;        ///< the column that tells whose each record is
  std::string_view except;  ///< a field that the table has no use for
};

}  // namespace gpuaccept::store
