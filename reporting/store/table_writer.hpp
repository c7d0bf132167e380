#pragma once

#include <cmath>

#include "reporting/results/fields.hpp"
#include "reporting/results/finding.hpp"
#include "reporting/results/inventory.hpp"
#include "reporting/store/hdf5_writer.hpp"
#include "reporting/text/lists.hpp"

// Writes any record by its table of fields. Each field becomes a dataset along the records' axes, followed by its own.
// With no axis at all it becomes an attribute. table_reader.hpp is the inverse.

namespace gpuaccept::store {

/// A value as the file holds it: a number or a text.
template <typename Value>
auto to_cell(const Value& value, const Storage& storage) {
  if constexpr (std::is_same_v<Value, bool>) {
    return int{value};
  } else if constexpr (std::is_enum_v<Value>) {
    return std::string(storage.words[static_cast<std::size_t>(value)]);
  } else if constexpr (std::is_same_v<Value, OptionalCount>) {
    return !value ? NAN : value == unlimited_bytes ? INFINITY : static_cast<double>(*value);
  } else if constexpr (std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>) {
    return value;
  } else if constexpr (std::is_same_v<Value, std::vector<LoggedPart>>) {
    return to_cell(labels_of(value), storage);
  } else {
    return joined(value, ",");
  }
}

template <typename Record>
struct FieldWriter {
  const h5::Writer& group;
  const std::vector<const Record*>& rows;
  h5::Axes axes;
  std::string_view except = {};  ///< a field that this group has no use for

  template <typename Value>
  void operator()(const char* name, Value Record::*member, const Storage& storage = {}) const {
    if (name == except) return;
    if (axes.empty()) return group.attribute(name, to_cell(rows.front()->*member, storage));
    const auto cells = transformed(rows, [&](const Record* row) { return to_cell(row->*member, storage); });
    group.dataset(name, cells, axes, storage.units);
  }

  template <typename List>
  void array(const char* name, List Record::*member, AxisNames own_axes, const Storage& storage = {}) const {
    h5::Axes all_axes = axes;
    append(all_axes, own_axes);
    std::vector<typename List::value_type> all;
    if constexpr (std::is_same_v<List, decltype(all)>) {
      // A test's steps may run to gigabytes, so they are not copied.
      if (rows.size() == 1) return group.dataset(name, rows.front()->*member, all_axes, storage.units);
    }
    for (const Record* row : rows) append(all, row->*member);
    group.dataset(name, all, all_axes, storage.units);
  }

  void others(auto... /*members*/) const {}
};

/// `rows` is row-major, along axes that the group has.
template <typename Record>
void write_rows(const h5::Writer& group, const h5::Axes& axes, const std::vector<const Record*>& rows) {
  visit_fields<Record>(FieldWriter<Record>{group, rows, axes});
}

template <typename Record>
void write_record(const h5::Writer& group, const Record& record) {
  write_rows<Record>(group, {}, {&record});
}

/// Adds the axis too. Returns the group, for whatever else it holds.
template <typename Record>
h5::Writer write_table(h5::Writer group, const std::string& axis, const std::vector<Record>& records) {
  group.axis(axis, records.size());
  write_rows(group, {axis}, rows_of(records));
  return group;
}

/// Every owner's list in one table, with a column to tell whose each record is.
template <typename Owner, typename Record>
void write_lists(h5::Writer group, const ListColumns& columns, const std::vector<Owner>& owners,
                 std::vector<Record> Owner::*list) {
  std::vector<const Record*> rows;
  std::vector<int> owner_of_row;
  for (int owner = 0; owner < std::ssize(owners); ++owner) {
    for (const Record& record : owners[owner].*list) rows.push_back(&record);
    owner_of_row.resize(rows.size(), owner);
  }
  group.axis(columns.axis, rows.size());
  group.dataset(columns.owner, owner_of_row, {columns.axis});
  visit_fields<Record>(FieldWriter<Record>{group, rows, {columns.axis}, columns.except});
}

}  // namespace gpuaccept::store
