#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/graph/builder.hpp"

// The one table of op cases. The tests run it on the CPU and on emulated kernels, and `selftest` on the user's GPU.
namespace gpuaccept::models {

/// A layer or two with their backward pass, and what to feed them and to compare.
struct CaseGraph {
  struct Input {
    Tensor tensor;
    bool is_bias = false;  ///< or a norm's scale: see case_run.hpp
  };
  struct Output {
    std::string name;
    Tensor tensor;
    Tensor gradient_of;  ///< the input whose gradient this is, if it is one
  };
  /// The objective that is differentiated is the sum of y . dy over these, or else the graph's loss.
  struct Seed {
    Value y;
    Tensor dy;
  };

  Graph graph;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Seed> seeds;

  bool has_gradient() const { return !seeds.empty() || graph.loss; }
};

inline constexpr Index case_workspace_bytes = Index{8} << 20;

class CaseBuilder;

struct OpCase {
  enum class Needs : std::uint8_t { nothing, flash_attention };

  std::string name;
  std::string short_form_for;  ///< the model or the precision whose runs begin with this case; "*" for all, "" for none
  std::function<void(CaseBuilder&)> define;
  Needs needs = Needs::nothing;
  /// For a case that is also run in FP8. Whether FP8 holds all its factors exactly, which makes the check a sharp one.
  enum class InFp8 : std::uint8_t { no, exact, rounded } in_fp8 = InFp8::no;

  bool takes(Precision precision) const { return precision != Precision::fp8 || in_fp8 != InFp8::no; }

  /// In every precision, the inputs and outputs correspond one to one.
  CaseGraph build(Precision precision) const;
};

const std::vector<OpCase>& op_cases();

}  // namespace gpuaccept::models
