#pragma once

#include <cstddef>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

// A record names each of its members once, in a table that serves the results file in both directions, and the wire:
//
//   static constexpr void fields(auto& field) {
//     field("bytes", &Copy::bytes, {.units = "byte", .range = not_negative});  // one value in each record
//     field.array("seconds", &Copy::seconds, {"sample"}, {.units = "s"});      // many, along the named axes
//     field.others(&Copy::notes);  // sent between ranks, but stored by hand-written code or not at all
//   }
//
// A table that lacks a member, or names one twice, does not compile.

namespace gpuaccept {

/// The numbers that a file may hold in one field.
struct Range {
  static constexpr double endless = std::numeric_limits<double>::infinity();

  double least = -endless;
  double most = endless;
  bool allows_nan = false;
  bool below_job_size = false;  ///< it is the number of a rank
  const char* complaint = "holds an impossible value";
};

inline constexpr double largest_float = std::numeric_limits<float>::max();
inline constexpr Range finite_number{-largest_float, largest_float};
inline constexpr Range not_negative{0, largest_float};
inline constexpr Range above_zero{.least = 1, .complaint = "is not above 0"};
inline constexpr Range sensor_reading{.least = 0, .most = largest_float, .allows_nan = true};
/// NaN and 0 are left for the rules, which count them as steps without a measurement.
inline constexpr Range elapsed_time{
    .least = 0, .most = largest_float, .allows_nan = true, .complaint = "holds a negative or infinite time"};
inline constexpr Range rank_of_job{.least = 0, .below_job_size = true, .complaint = "names a rank that the job lacks"};
inline constexpr Range rank_or_none{.least = -1, .below_job_size = true, .complaint = rank_of_job.complaint};

/// How the results file holds a field.
struct Storage {
  const char* units = "1";
  std::optional<Range> range;
  std::span<const std::string_view> words;  ///< an enum's names, in its order; or all that a text may be
  bool may_be_absent = false;               ///< older files lack it, and the member then keeps its default
};

using AxisNames = std::initializer_list<const char*>;

namespace field_tables {

/// Reads a table for its members alone.
template <typename Visit>
struct Members {
  Visit& visit;

  template <typename Record, typename Value>
  constexpr void operator()(const char* /*name*/, Value Record::*member, const Storage& storage = {}) {
    // The table is first read while compiling, so this is a compiler's error.
    if (std::is_enum_v<Value> && storage.words.empty()) throw std::logic_error("an enum's field needs its words");
    visit(member);
  }
  constexpr void array(const char* /*name*/, auto member, AxisNames /*axes*/, const Storage& /*storage*/ = {}) {
    visit(member);
  }
  constexpr void others(auto... members) { (visit(members), ...); }
};

template <typename Record, typename Visit>
constexpr void visit_members(Visit visit) {
  Members<Visit> members{visit};
  Record::fields(members);
}

/// With `only`, how often the table names that member.
template <typename Record, typename... Member>
constexpr std::size_t count_members(Member... only) {
  std::size_t count = 0;
  visit_members<Record>([&]<typename Listed>([[maybe_unused]] Listed listed) {
    if constexpr ((std::is_same_v<Member, Listed> && ...)) count += ((only == listed) && ...) ? 1 : 0;
  });
  return count;
}

template <std::size_t position>
struct AnyMember {
  template <typename Value>
  operator Value&() const&&;
};

template <typename Record, std::size_t... positions>
constexpr bool takes_initialisers(std::index_sequence<positions...> /*positions*/) {
  return requires { Record{AnyMember<positions>{}...}; };
}

/// A struct has as many members as it takes initialisers.
template <typename Record>
constexpr bool is_complete() {
  constexpr std::size_t listed = count_members<Record>();
  bool distinct = true;
  visit_members<Record>([&](auto member) { distinct = distinct && count_members<Record>(member) == 1; });
  return distinct && takes_initialisers<Record>(std::make_index_sequence<listed>()) &&
         !takes_initialisers<Record>(std::make_index_sequence<listed + 1>());
}

}  // namespace field_tables

/// Reads a record's table with `table`, which has the three functions that a table calls.
template <typename Record, typename Table>
void visit_fields(Table table) {
  static_assert(field_tables::is_complete<Record>(), "a record's fields() must name each of its members once");
  Record::fields(table);
}

}  // namespace gpuaccept
