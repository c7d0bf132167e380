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

inline models::ProgramSpec sharded(models::ProgramSpec spec, int shards, int own_shard = 0) {
  spec.shards = shards;
  spec.own_shard = own_shard;
  return spec;
}

inline models::ProgramSpec full_spec(const models::Model& model, models::Precision precision) {
  models::ProgramSpec spec = tiny_spec(model, precision);
  spec.shape = model.full;
  return spec;
}

}  // namespace gpuaccept::testing
