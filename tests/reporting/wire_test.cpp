#include "reporting/results/wire.hpp"

#include <map>
#include <optional>
#include <set>

#include "reporting/results/results.hpp"
#include "tests/support/catch.hpp"

namespace gpuaccept::testing {
namespace {

struct Parcel {
  std::optional<std::string> label;
  std::map<std::string, std::set<int>> index;
  std::tuple<EventKind, std::vector<float>, std::pair<bool, std::string>> mixed;
  std::array<std::string, 2> ends;
  std::optional<double> weight;
  std::vector<Rank> ranks;
  std::vector<Event> events;

  static constexpr void fields(auto& field) {
    field.others(&Parcel::label, &Parcel::index, &Parcel::mixed, &Parcel::ends, &Parcel::weight, &Parcel::ranks,
                 &Parcel::events);
  }
  bool operator==(const Parcel&) const = default;
};

const Parcel full_parcel{
    .label = std::string("a\0b", 3),
    .index = {{"", {}}, {"odd", {1, 3}}},
    .mixed = {EventKind::hang, {1.5F, -2}, {true, "yes"}},
    .ends = {"near", "far"},
    .weight = 0.1,
    .ranks = {{"node1", 1, "cuda:1", "reason", "name", "uuid", "pci", "serial", std::int64_t{80} << 30, "9.0", "0-7"}},
    .events = {{EventKind::drill, 2, "node0", 12.5, "message"}, {}}};

TEST_CASE("values come back from the wire as they were sent") {
  CHECK(from_wire<Parcel>(to_wire(full_parcel)) == full_parcel);
  CHECK(from_wire<Parcel>(to_wire(Parcel{})) == Parcel{});
}

TEST_CASE("a message that is cut short, or too long, is refused") {
  const std::string bytes = to_wire(full_parcel);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    REQUIRE_THROWS_AS(from_wire<Parcel>(bytes.substr(0, size)), WireError);
  }
  CHECK_THROWS_AS(from_wire<Parcel>(bytes + "x"), WireError);
  CHECK_THROWS_AS(from_wire<std::vector<double>>(to_wire(SIZE_MAX)), WireError);
}

struct LacksOne {
  int listed = 0;
  std::optional<std::int64_t> forgotten;

  static constexpr void fields(auto& field) { field("listed", &LacksOne::listed); }
};

struct NamesOneTwice {
  int listed = 0;
  int forgotten = 0;

  static constexpr void fields(auto& field) { field.others(&NamesOneTwice::listed, &NamesOneTwice::listed); }
};

static_assert(field_tables::is_complete<Parcel>());
static_assert(!field_tables::is_complete<LacksOne>());
static_assert(!field_tables::is_complete<NamesOneTwice>());

}  // namespace
}  // namespace gpuaccept::testing
