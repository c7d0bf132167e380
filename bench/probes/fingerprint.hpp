#pragma once

#include "bench/probes/rounds.hpp"
#include "bench/runtime/device.hpp"
#include "bench/training/workload.hpp"

namespace gpuaccept::probes {

/// A checksum of a few training steps that must come out bit for bit the same on like GPUs, and at any time: one seed,
/// no communication, and the first deterministic algorithm for each op. The fast algorithms cannot give that, since
/// they sum with atomics.
class Fingerprinter {
 public:
  ///  `allowed_bytes` is the same on every rank.
  Fingerprinter(runtime::Job& job, const runtime::Device& device, const training::ResolvedWorkload& workload,
                models::Index allowed_bytes);

  /// Every rank calls this together. The model is in memory only during the call, so make it while no Trainer is.
  void take(runtime::SharedResults& results);

 private:
  void plan();
  std::uint64_t compute();

  runtime::Job& job_;
  const runtime::Device& device_;
  models::ProgramSpec spec_;
  std::string kind_;
  models::Index allowed_bytes_;
  std::string work_;
  std::unique_ptr<models::Backend> backend_;  ///< kept for its plans, which take seconds to build
};

}  // namespace gpuaccept::probes
