// What the kernels and the libraries demand of a model's sizes.
#include <algorithm>

#include "models/nets/model.hpp"

namespace gpuaccept::models {
namespace {

struct SizeRule {
  const char* name;
  Index most;
  Index multiple_of;
};

constexpr SizeRule size_rules[] = {
    {"layers", 128, 1},   {"width", widest_norm, fp8_tile}, {"hidden", 65'536, fp8_tile}, {"heads", 256, 1},
    {"kv_heads", 256, 1}, {"experts", most_experts, 1},     {"top_k", most_choices, 1}};

std::string refusal(const std::string& name, const std::string& demand, Index sound_value) {
  return name + " must " + demand + "; try " + name + "=" + std::to_string(sound_value);
}

}  // namespace

Index largest_divisor_of(Index whole, Index at_most) {
  Index divisor = std::min(whole, at_most);
  while (whole % divisor != 0) --divisor;
  return divisor;
}

std::string problem_with(const Sizes& sizes) {
  if (sizes.empty()) return "";
  for (const auto& [name, most, multiple_of] : size_rules) {
    if (!sizes.contains(name)) continue;
    const Index value = sizes.at(name);
    if (value < 1 || value > most) {
      return refusal(name, "be from " + std::to_string(multiple_of) + " to " + std::to_string(most),
                     std::clamp(value, multiple_of, most));
    }
    if (value % multiple_of != 0)
      return refusal(name, "be a multiple of " + std::to_string(multiple_of), round_up(value, multiple_of));
  }

  const Index heads = sizes.at("heads");
  const Index packs = sizes.at("width") / pack_width;
  const bool has_experts = sizes.contains("experts");
  // The heads of the model with experts have a width of their own. The others' divide the model's width.
  if (!has_experts && packs % heads != 0) {
    return refusal("heads", "cut the width of " + std::to_string(sizes.at("width")) + " into multiples of 8",
                   largest_divisor_of(packs, heads));
  }
  if (heads % sizes.at("kv_heads") != 0) {
    return refusal("kv_heads", "divide the " + std::to_string(heads) + " heads",
                   largest_divisor_of(heads, sizes.at("kv_heads")));
  }
  if (has_experts && sizes.at("top_k") > sizes.at("experts"))
    return refusal("top_k", "not be more than the experts", sizes.at("experts"));
  return "";
}

}  // namespace gpuaccept::models
