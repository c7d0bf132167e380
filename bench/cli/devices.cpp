#include "bench/cli/devices.hpp"

#include <algorithm>
#include <fstream>
#include <set>

#include <fmt/format.h>

#include "bench/runtime/affinity.hpp"
#include "bench/runtime/progress.hpp"
#include "collectives/nccl/nccl_communicator.hpp"
#include "collectives/packing.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

std::vector<Rank> gather_ranks(runtime::Job& job, const Rank& own) {
  std::vector<Rank> ranks;
  for (const std::string& bytes : job.control().all_gather(to_wire(own))) ranks.push_back(from_wire<Rank>(bytes));
  return ranks;
}

std::optional<models::Gpu> take_gpu(runtime::Job& job, const std::vector<models::Gpu>& gpus) {
  std::vector<std::string> uuids(gpus.size());
  std::ranges::transform(gpus, uuids.begin(), &models::Gpu::uuid);
  std::vector<std::vector<std::string>> visible;
  for (const std::string& bytes : job.gather_on_host(collectives::pack(uuids))) {
    visible.push_back(collectives::unpack(bytes));
  }
  if (gpus.empty()) return std::nullopt;
  return gpus[runtime::choose_gpu(visible, job.local_rank())];
}

bool each_has_its_own_gpu(const std::vector<Rank>& ranks) {
  std::set<std::string> uuids;
  return std::ranges::all_of(ranks,
                             [&](const Rank& rank) { return rank.has_gpu() && uuids.insert(rank.gpu_uuid).second; });
}

std::string cpu_model() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name") || line.starts_with("CPU part")) return line.substr(line.find(':') + 1);
  }
  return "";
}

}  // namespace

models::GpuSearch find_gpus() {
  if (const auto mismatch = models::cuda_library_mismatch()) throw InputError(*mismatch);
  return models::find_gpus();
}

void describe_gpu(const models::Gpu& gpu, Rank& own) {
  own.device = fmt::format("cuda:{}", gpu.ordinal);
  own.gpu_name = gpu.name;
  own.gpu_uuid = gpu.uuid;
  own.pci_address = gpu.pci_address;
  own.memory_bytes = gpu.memory_bytes;
  own.compute_capability = fmt::format("{}.{}", gpu.compute_capability / 10, gpu.compute_capability % 10);
}

Assignment assign_devices(runtime::Job& job, const JobSpec& spec) {
  models::GpuSearch search{.why_none = "--device cpu was given"};
  job.together([&] {
    if (spec.device != JobSpec::Device::cpu) search = find_gpus();
  });
  Assignment assignment{.gpu = take_gpu(job, search.gpus)};
  const bool any_gpu = job.control().largest(assignment.gpu ? 1 : 0) > 0;

  Rank own{.host = job.hosts()[job.rank()],
           .local_rank = job.local_rank(),
           .no_gpu_reason = search.why_none,
           .shares_gpu = spec.share_gpu};
  if (any_gpu) {
    if (spec.bind) runtime::bind_near_gpu(job, assignment.gpu ? assignment.gpu->pci_address : "");
  } else if (spec.device == JobSpec::Device::cuda || spec.share_gpu) {
    throw runtime::AgreedError(fmt::format("{}, but {} has no usable GPU: {}",
                                           spec.share_gpu ? "--share-gpu" : "--device cuda", own.host, search.why_none),
                               true);
  } else {
    if (spec.device == JobSpec::Device::automatic && job.leads()) {
      job.warn(fmt::format("no GPU: {}. Running on the CPU, so the verdict cannot be PASS.", search.why_none));
    }
    own.device = "cpu";
    assignment.cpu_threads = runtime::fair_thread_count(job);
  }
  if (assignment.gpu) describe_gpu(*assignment.gpu, own);
  own.cpu_set = runtime::cpu_list_text(runtime::current_cpus());
  assignment.ranks = gather_ranks(job, own);
  assignment.usable = !any_gpu || (spec.share_gpu ? std::ranges::all_of(assignment.ranks, &Rank::has_gpu)
                                                  : each_has_its_own_gpu(assignment.ranks));
  return assignment;
}

void open_backend(runtime::Job& job, const JobSpec& spec, const Assignment& assignment, runtime::Device& device) {
  job.together([&] {
    const auto make_cpu = [threads = assignment.cpu_threads] { return models::make_cpu_backend(threads); };
    if (!assignment.gpu) {
      device.backend = make_cpu();
      device.make_plain_backend = make_cpu;
      device.memory_sharers = job.local_size();
      return;
    }
    device.memory_sharers =
        static_cast<int>(std::ranges::count(assignment.ranks, assignment.gpu->uuid, &Rank::gpu_uuid));
    try {
      device.backend = models::make_cuda_backend(*assignment.gpu, {.use_graph = spec.use_graph});
    } catch (const std::runtime_error& error) {
      if (device.memory_sharers == 1) throw;
      throw InputError(
          fmt::format("{}. --share-gpu needs room for {} ranks, and a GPU that is not in an exclusive compute mode",
                      error.what(), device.memory_sharers));
    }
    device.make_plain_backend = [gpu = *assignment.gpu, use_graph = spec.use_graph] {
      return models::make_cuda_backend(gpu, {.use_graph = use_graph, .fuse_epilogues = false, .deterministic = true});
    };
    device.make_reference = make_cpu;
  });
}

void open_communicator(runtime::Job& job, const Assignment& assignment, runtime::Device& device) {
  const runtime::Progress progress(job, fmt::format("connecting {} rank{}", job.size(), job.size() == 1 ? "" : "s"));
  device.connect = [&control = job.control(), on_gpu = assignment.gpu.has_value()](const collectives::Group& group) {
    return on_gpu ? collectives::make_nccl_communicator(control, group) : control.make_communicator(group);
  };
  device.communicator = device.connect(job.control().everyone());
}

std::map<std::string, std::string> library_versions() {
  std::map<std::string, std::string> versions = models::cuda_versions();
  versions.insert(
      {{"gpuaccept", GPUACCEPT_VERSION}, {"mpi", collectives::mpi_version()}, {"onednn", models::onednn_version()}});
  if (const std::string nccl = collectives::nccl_version(); !nccl.empty()) versions["nccl"] = nccl;
  return versions;
}

std::string cpu_description(const Assignment& assignment) {
  return fmt::format("{} thread{} of{}, {}-bit vectors", assignment.cpu_threads, assignment.cpu_threads == 1 ? "" : "s",
                     cpu_model(), models::cpu_vector_bits());
}

std::string kind_of(const Assignment& assignment) {
  std::string kind = assignment.gpu ? assignment.gpu->name : cpu_description(assignment);
  const std::map<std::string, std::string> versions = library_versions();
  for (const char* library : {"gpuaccept", "onednn", "cuda", "cuda_driver", "cudnn", "cublaslt"}) {
    if (versions.contains(library)) kind += fmt::format(", {} {}", library, versions.at(library));
  }
  return kind;
}

}  // namespace gpuaccept::cli
