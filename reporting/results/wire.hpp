#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "reporting/results/fields.hpp"

// Values as bytes, for messages between ranks. All ranks run one build, so this is no file format, and plain data
// travels as it lies in memory. It takes numbers, enums, structs of those, strings, vectors, maps, sets, optionals,
// pairs, tuples, and records with a table of fields.

namespace gpuaccept {

/// The bytes are cut short, or are those of another type.
class WireError : public std::runtime_error {
 public:
  WireError() : std::runtime_error("a message between ranks is not of the expected form") {}
};

namespace wire {

template <typename Value>
concept Optional = requires(Value value) {
  value.has_value();
};
template <typename Value>
concept Tuple = requires {
  std::tuple_size<Value>::value;
};
template <typename Value>
concept List = requires(Value list) {
  list.size();
  list.begin();
};
/// A pointer or a view means nothing in another process.
template <typename Value>
concept Plain = std::is_trivially_copyable_v<Value> && !std::is_pointer_v<Value> && (!List<Value> || Tuple<Value>);
/// A string, or a vector that can be copied in one piece.
template <typename Value>
concept PlainList = Plain<typename Value::value_type> && requires(Value list) {
  list.resize(0);
  list.data();
};

template <typename Record, typename Visit>
void for_each_member(Visit visit) {
  visit_fields<Record>(field_tables::Members<Visit>{visit});
}

template <typename Value>
void put(std::string& bytes, const Value& value) {
  if constexpr (Plain<Value>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (Optional<Value>) {
    put(bytes, value.has_value());
    if (value) put(bytes, *value);
  } else if constexpr (Tuple<Value>) {
    std::apply([&](const auto&... parts) { (put(bytes, parts), ...); }, value);
  } else if constexpr (PlainList<Value>) {
    put(bytes, value.size());
    bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(typename Value::value_type));
  } else if constexpr (List<Value>) {
    put(bytes, value.size());
    for (const auto& element : value) put(bytes, element);
  } else {
    for_each_member<Value>([&](auto member) { put(bytes, value.*member); });
  }
}

inline void take_bytes(std::string_view& bytes, void* destination, std::size_t size) {
  if (size > bytes.size()) throw WireError();
  if (size > 0) std::memcpy(destination, bytes.data(), size);
  bytes.remove_prefix(size);
}

/// Removes a value from the start of `bytes`.
template <typename Value>
Value take(std::string_view& bytes) {
  Value value{};
  if constexpr (Plain<Value>) {
    take_bytes(bytes, &value, sizeof value);
  } else if constexpr (Optional<Value>) {
    if (take<bool>(bytes)) value = take<typename Value::value_type>(bytes);
  } else if constexpr (Tuple<Value>) {
    std::apply([&]<typename... Parts>(Parts&... parts) { ((parts = take<Parts>(bytes)), ...); }, value);
  } else if constexpr (List<Value>) {
    const auto count = take<std::size_t>(bytes);
    if (count > bytes.size()) throw WireError();
    if constexpr (PlainList<Value>) {
      value.resize(count);
      take_bytes(bytes, value.data(), count * sizeof(typename Value::value_type));
    } else if constexpr (requires { typename Value::mapped_type; }) {
      using Entry = std::pair<typename Value::key_type, typename Value::mapped_type>;
      for (std::size_t i = 0; i < count; ++i) value.insert(take<Entry>(bytes));
    } else {
      for (std::size_t i = 0; i < count; ++i) value.insert(value.end(), take<typename Value::value_type>(bytes));
    }
  } else {
    for_each_member<Value>([&]<typename Member>(Member Value::*member) { value.*member = take<Member>(bytes); });
  }
  return value;
}

}  // namespace wire

template <typename Value>
std::string to_wire(const Value& value) {
  std::string bytes;
  wire::put(bytes, value);
  return bytes;
}

/// Throws WireError unless the bytes are exactly one value.
template <typename Value>
Value from_wire(std::string_view bytes) {
  auto value = wire::take<Value>(bytes);
  if (!bytes.empty()) throw WireError();
  return value;
}

}  // namespace gpuaccept
