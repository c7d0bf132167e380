#pragma once

#include "models/plan/program.hpp"

namespace gpuaccept::testing {

inline models::ProgramSpec tiny_spec(const models::Model& model,
                                     models::Precision precision = models::Precision::fp32) {
  return {.model = model,
          .shape = model.tiny,
          .precision = precision,
          .fused_attention = storage_type(precision) != models::DType::f32};
}

/// The same ranks divide the experts, if they can.
inline models::ProgramSpec sharded(models::ProgramSpec spec, int shards, int own_shard = 0) {
  spec.shards = {shards, own_shard};
  if (spec.shape.experts() > 0 && spec.shape.experts() % shards == 0) spec.experts = spec.shards;
  return spec;
}

/// As the rank at `place` of `ranks` plans it. Groups of 1 divide nothing.
inline models::ProgramSpec divided(models::ProgramSpec spec, int ranks, int place, int shard_group, int expert_group) {
  if (shard_group > 1) spec.shards = {shard_group, place % shard_group, ranks / shard_group};
  if (expert_group > 1) spec.experts = {expert_group, place % expert_group, ranks / expert_group};
  return spec;
}

/// It changes nothing in a model whose depth is fixed.
inline models::ModelShape with_layers(models::ModelShape shape, models::Index layers) {
  if (shape.layers() > 0) shape.sizes["layers"] = layers;
  return shape;
}

inline models::ProgramSpec full_spec(const models::Model& model, models::Precision precision) {
  models::ProgramSpec spec = tiny_spec(model, precision);
  spec.shape = model.full;
  return spec;
}

}  // namespace gpuaccept::testing
