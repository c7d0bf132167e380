#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include <cudnn.h>

#include "tests/support/cuda/machine.hpp"

namespace gpuaccept::fake {

/// One of the back-end API's descriptors: a type, and attributes that hold either plain values or other descriptors.
struct Descriptor {
  struct Attribute {
    std::int64_t count = 0;
    std::string bytes;
    std::vector<Descriptor> children;
  };

  cudnnBackendDescriptorType_t type{};
  bool finalized = false;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }

  const Attribute& attribute(cudnnBackendAttributeName_t name) const {
    if (!has(name)) violation("cuDNN's attribute " + std::to_string(name) + " is required, and was not set");
    return attributes.at(name);
  }

  template <typename Value>
  std::vector<Value> values(cudnnBackendAttributeName_t name) const {
    const Attribute& stored = attribute(name);
    if (stored.bytes.size() != stored.count * sizeof(Value)) violation("a cuDNN attribute has the wrong type");
    std::vector<Value> result(stored.count);
    std::memcpy(result.data(), stored.bytes.data(), stored.bytes.size());
    return result;
  }

  template <typename Value>
  Value value(cudnnBackendAttributeName_t name) const {
    return values<Value>(name).at(0);
  }

  bool flag(cudnnBackendAttributeName_t name) const { return has(name) && value<char>(name) != 0; }
  const Descriptor& child(cudnnBackendAttributeName_t name) const { return attribute(name).children.at(0); }

  template <typename Value>
  void set(cudnnBackendAttributeName_t name, const std::vector<Value>& given) {
    attributes[name] = {std::ssize(given), {reinterpret_cast<const char*>(given.data()), given.size() * sizeof(Value)}};
  }
};

/// Checks the bindings now, and returns the work that evaluates an operation graph, one operation at a time.
/// It goes by the descriptors alone, so the meaning of every stride, padding and mask is tested.
std::function<void()> bind_operation_graph(const Descriptor& graph, const std::map<std::int64_t, void*>& pointers,
                                           bool tensor_cores, float error_factor);

}  // namespace gpuaccept::fake
