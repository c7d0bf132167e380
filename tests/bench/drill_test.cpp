#include "bench/runtime/drill.hpp"

#include <random>

#include "reporting/text/input_error.hpp"
#include "tests/support/catch.hpp"

namespace gpuaccept::runtime {
namespace {

std::string drill_refusal(const std::string& text) {
  try {
    parse_drill(text);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("a drill is read in any order, case and spacing") {
  CHECK(parse_drill("Slow: FACTOR = 1.5, rank=2").text() == "slow:rank=2,factor=1.5");
  CHECK(parse_drill("slow:factor=2, Host=n4").text() == "slow:host=n4,factor=2");
  CHECK(parse_drill("corrupt:rank=0").text() == "corrupt:rank=0");
}

TEST_CASE("a bad drill is refused with its cause") {
  const std::vector<std::pair<std::string, std::string>> cases{{"", "no such drill"},
                                                               {"slwo:rank=1", "'slow'"},
                                                               {"corrupt", "rank is missing"},
                                                               {"slow:rank=1", "factor is missing"},
                                                               {"corrupt:rank=1,factor=2", "takes no 'factor'"},
                                                               {"corrupt:rank=1,rank=2", "given twice"},
                                                               {"hang:rank=1,host=n1", "either rank=R or host=NAME"},
                                                               {"corrupt:rank=-1", "whole number"},
                                                               {"corrupt:rank=1.5", "whole number"},
                                                               {"corrupt:rank=", "whole number"},
                                                               {"slow:rank=1,factor=0.5", "above 1"},
                                                               {"slow:rank=1,factor=3x", "above 1"},
                                                               {"slow:rank=1,factor=nan", "above 1"}};
  for (const auto& [text, cause] : cases) {
    CAPTURE(text, drill_refusal(text));
    CHECK(drill_refusal(text).find(cause) != std::string::npos);
  }
}

TEST_CASE("a mangled drill is refused, or reads back as itself") {
  std::mt19937 random(7);
  const std::string letters = ":=,.-e019 \xff";
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = "slow:rank=12,factor=2.5";
    text[random() % text.size()] = letters[random() % letters.size()];
    if (!drill_refusal(text).empty()) continue;
    const Drill drill = parse_drill(text);
    REQUIRE((drill.rank >= 0 && drill.factor > 1 && parse_drill(drill.text()).text() == drill.text()));
  }
}

}  // namespace
}  // namespace gpuaccept::runtime
