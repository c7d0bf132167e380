#pragma once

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
    write_attribute(group_, name, native_type<Number>(), &value);
  }

  /// A dimension scale, which xarray shows as a named dimension with these labels.
  void axis(const std::string& name, const std::vector<int>& labels);
  /// The same, labelled from 0.
  void axis(const std::string& name, std::size_t length);

  /// `values` is row-major, and must fill the axes exactly.
  template <typename Number>
  void dataset(const std::string& name, const std::vector<Number>& values, const Axes& axes,
               const std::string& units = "1") const {
    write_attribute(write(name, native_type<Number>(), values.data(), values.size(), axes), "units", units);
  }
  /// Text has no units.
  void dataset(const std::string& name, const std::vector<std::string>& texts, const Axes& axes,
               const std::string& units = "") const;

 private:
  struct Axis {
    Handle scale;
    hsize_t length;
  };

  static void write_attribute(hid_t owner, const std::string& name, hid_t type, const void* value);
  static void write_attribute(hid_t owner, const std::string& name, const std::string& text);
  Handle create(const std::string& name, hid_t type, const void* values, const std::vector<hsize_t>& shape) const;
  Handle write(const std::string& name, hid_t type, const void* values, std::size_t count, const Axes& axes) const;

  Handle group_;
  std::map<std::string, Axis> axes_;
};

}  // namespace gpuaccept::store::h5
