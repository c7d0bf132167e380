#include "models/plan/op_labels.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace gpuaccept::models {
namespace {

/// "layer7.qkv.weight" is of layer7, and "head.weight" is of the head.
std::string layer_of_parameter(const Parameter& parameter) {
  const std::string module = parameter.name.substr(0, parameter.name.rfind('.'));
  return module.substr(0, module.rfind('.'));
}

std::vector<Tensor> all_tensors_of(const OpTraits& op) {
  std::vector<Tensor> tensors = op.reads;
  tensors.insert(tensors.end(), op.writes.begin(), op.writes.end());
  return tensors;
}

/// Follows the graph's ops in their order. An op that uses a parameter is of that parameter's layer. Any other
/// is of the layer that made its oldest input: going forward that is its only input, and going backward it is what the
/// forward pass kept for it.
class ComputeLayers {
 public:
  explicit ComputeLayers(const Graph& graph) : graph_(graph) {
    for (const Parameter& parameter : graph.parameters) {
      for (const Tensor& form : {parameter.master, parameter.working, parameter.gradient, parameter.written_gradient})
        of_parameters_[form.buffer] = layer_of_parameter(parameter);
    }
  }

  std::string next(const OpTraits& op) {
    const std::string of_parameter = layer_by_parameter(op);
    const std::string layer = of_parameter.empty() ? layer_of_oldest_input(op) : of_parameter;
    // A weight's cast or transposed copy stands for that weight.
    const bool reads_only_weights =
        std::ranges::none_of(op.reads, [&](const Tensor& read) { return is_activation(read); });
    for (const Tensor& written : op.writes) {
      if (layer.empty() || !is_activation(written)) continue;
      if (reads_only_weights) {
        of_parameters_[written.buffer] = layer;
      } else {
        of_activations_.try_emplace(written.buffer, of_activations_.size(), layer);
      }
    }
    return layer;
  }

 private:
  bool is_activation(const Tensor& tensor) const {
    return !graph_.buffers[tensor.buffer].persistent && !of_parameters_.contains(tensor.buffer);
  }

  std::string layer_by_parameter(const OpTraits& op) const {
    for (const Tensor& tensor : all_tensors_of(op)) {
      if (of_parameters_.contains(tensor.buffer)) return of_parameters_.at(tensor.buffer);
    }
    return "";
  }

  std::string layer_of_oldest_input(const OpTraits& op) const {
    std::set<std::pair<std::size_t, std::string>> by_age;
    for (const Tensor& read : op.reads) {
      if (of_activations_.contains(read.buffer)) by_age.insert(of_activations_.at(read.buffer));
    }
    return by_age.empty() ? "" : by_age.begin()->second;
  }

  const Graph& graph_;
  // By buffer. An activation also has its place in the order in which they were made.
  std::map<int, std::string> of_parameters_;
  std::map<int, std::pair<std::size_t, std::string>> of_activations_;
};

/// The rest of the communication lane's work is on slices of the flat buffers, in which all the parameters lie end to
/// end.
class FlatLayers {
 public:
  explicit FlatLayers(const Program& program) {
    std::vector<std::string> sharded_layers;
    for (std::size_t number = 0; number < program.shares.size(); ++number) {
      const Parameter& parameter = program.graph.parameters[number];
      const Share& share = program.shares[number];
      const std::string layer = layer_of_parameter(parameter);
      for (const Tensor& flat : {program.weights, program.gradients})
        slices_.emplace_back(flat.slice(share.place, share.count), layer);
      if (!parameter.is_replicated() && std::ranges::count(sharded_layers, layer) == 0) sharded_layers.push_back(layer);
    }
    if (program.gathers.size() != sharded_layers.size()) return;
    for (std::size_t number = 0; number < sharded_layers.size(); ++number) {
      const Tensor& shard = program.gathers[number].from;
      slices_.emplace_back(shard, sharded_layers[number]);
    }
  }

  std::string of(const OpTraits& op) const {
    std::set<std::string> layers;
    for (const Tensor& used : all_tensors_of(op)) {
      for (const auto& [slice, layer] : slices_) {
        const bool overlaps =
            slice.buffer == used.buffer &&
            std::max(slice.first, used.first) < std::min(slice.first + slice.count, used.first + used.count);
        if (overlaps) layers.insert(layer);
      }
    }
    return layers.size() == 1 ? *layers.begin() : "";
  }

 private:
  std::vector<std::pair<Tensor, std::string>> slices_;
};

}  // namespace

std::vector<OpLabel> label_ops(const Program& program) {
  ComputeLayers compute_layers(program.graph);
  const FlatLayers flat_layers(program);
  std::vector<OpLabel> labels;
  for (std::size_t place = 0; place < program.step.size(); ++place) {
    const Instruction& instruction = program.step[place];
    const auto* op = std::get_if<Op>(&instruction.action);
    if (op == nullptr) continue;
    const auto* collective = instruction.op<CollectiveOp>();
    OpLabel label{.instruction = place, .traits = traits_of(*op), .is_collective = collective != nullptr};
    label.bytes = collective != nullptr ? collective->bytes() : label.traits.bytes();
    const bool moves_activations = std::ranges::any_of(
        label.traits.reads, [&](const Tensor& read) { return !program.graph.buffers[read.buffer].persistent; });
    const bool is_of_graph = instruction.lane == Lane::compute || moves_activations;
    label.layer = is_of_graph ? compute_layers.next(label.traits) : flat_layers.of(label.traits);
    labels.push_back(std::move(label));
  }
  return labels;
}

}  // namespace gpuaccept::models
