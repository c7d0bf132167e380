#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "reporting/store/hdf5_handle.hpp"

namespace gpuaccept::store::h5 {

/// Writes one group: attributes, named axes, and datasets that lie along those axes.
class Writer {
 public:
  /// `location` is a file or a group.
  Writer(hid_t location, const std::string& name);
  Writer group(const std::string& name) const { return {group_, name}; }

  void attribute(const std::string& name, const std::string& text) const;
  template <typename Number>
  requires std::is_arithmetic_v<Number>
  void attribute(const std::string& name, Number value) const {
    if constexpr (std::is_same_v<Number, bool>) {
      attribute(name, value ? 1 : 0);
    } else {
      write_attribute(group_, name, native_type<Number>(), &value);
    }
  }

  /// A dimension scale, which xarray shows as a named dimension with these labels.
  void axis(const std::string& name, const std::vector<int>& labels);
  /// The same, labelled from 0.
  void axis(const std::string& name, std::size_t length);

  /// `values` is row-major, and must fill the axes exactly.
  template <typename Number>
  void dataset(const std::string& name, const std::vector<Number>& values, const std::vector<std::string>& axes,
               const std::string& units = "1") const {
    write_attribute(write(name, native_type<Number>(), values.data(), values.size(), axes), "units", units);
  }
  void dataset(const std::string& name, const std::vector<std::string>& texts,
               const std::vector<std::string>& axes) const;

  /// One field of every record. `field` is a member pointer or a function; numbers may be followed by their units.
  template <typename Record, typename Field, typename... Units>
  void column(const std::string& name, const std::vector<Record>& records, Field field, const std::string& along,
              const Units&... units) const {
    std::vector<std::decay_t<std::invoke_result_t<Field, const Record&>>> values;
    values.reserve(records.size());
    for (const Record& record : records) values.push_back(std::invoke(field, record));
    dataset(name, values, {along}, units...);
  }

 private:
  struct Axis {
    Handle scale;
    hsize_t length;
  };

  static void write_attribute(hid_t owner, const std::string& name, hid_t type, const void* value);
  static void write_attribute(hid_t owner, const std::string& name, const std::string& text);
  Handle create(const std::string& name, hid_t type, const void* values, const std::vector<hsize_t>& shape) const;
  Handle write(const std::string& name, hid_t type, const void* values, std::size_t count,
               const std::vector<std::string>& axes) const;

  Handle group_;
  std::map<std::string, Axis> axes_;
};

}  // namespace gpuaccept::store::h5
