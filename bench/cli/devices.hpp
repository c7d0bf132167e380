#pragma once

#include "bench/cli/job_flags.hpp"
#include "bench/runtime/device.hpp"
#include "models/backend/cuda/cuda_backend.hpp"
#include "reporting/results/results.hpp"

// The only place that names a concrete back end. Every rank makes each call together.
namespace gpuaccept::cli {

struct Assignment {
  std::vector<Rank> ranks;
  std::optional<models::Gpu> gpu;  ///< this rank's
  int cpu_threads = 1;
  /// False when some ranks lack a GPU or two share one. Nothing can then be measured, and `gpu_present` says why.
  bool usable = true;
};

/// Gives each rank a GPU and the CPUs near it, or else gives them all the CPU. It opens nothing yet.
Assignment assign_devices(runtime::Job& job, const JobSpec& spec);

void open_backend(runtime::Job& job, const JobSpec& spec, const Assignment& assignment, runtime::Device& device);
void open_communicator(runtime::Job& job, const Assignment& assignment, runtime::Device& device);

/// Throws InputError if one of NVIDIA's libraries was made for another CUDA than this program. It needs no job.
models::GpuSearch find_gpus();
void describe_gpu(const models::Gpu& gpu, Rank& own);

// These three need no job.
/// The GPU that a built-in model would take, or all that a command could; else one entry that has none. Throws
/// InputError.
std::vector<Rank> gpus_to_watch(const JobSpec& spec, bool for_own_model);
runtime::Device open_alone(const JobSpec& spec, bool one_thread);
/// Returns what went wrong; empty when every GPU ran a kernel, and got it right.
std::string try_kernel_on_each_gpu();

/// Of this program and of the libraries that it has loaded.
std::map<std::string, std::string> library_versions();

/// "2 threads of AMD EPYC, 256-bit vectors".
std::string cpu_description(const Assignment& assignment);

/// Ranks of one kind have the same algorithms, and get the same bits from the deterministic ones.
std::string kind_of(const Assignment& assignment);

}  // namespace gpuaccept::cli
