// The CUDA runtime's devices, errors and memory.
#include "tests/support/cuda/machine.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <utility>
#include <vector>

#include <pthread.h>
#include <unistd.h>

namespace gpuaccept::fake {
namespace {

using Allocations = std::map<const std::byte*, std::size_t>;
Allocations device_memory, pinned_memory;
std::size_t loaded_code_bytes = 0;
int current_device = 0;
long graph_launches = 0;
cudaError_t last_error = cudaSuccess;
bool forked_after_start = false;

std::vector<int> visible_gpus() {
  const long count = setting("FAKE_GPUS", 2);
  std::vector<int> gpus;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    std::istringstream entries(list);
    // As CUDA does, it takes an index or a UUID, and stops at the first entry that names no GPU.
    for (std::string entry; std::getline(entries, entry, ',');) {
      char* end = nullptr;
      const bool by_uuid = entry.starts_with("GPU-");
      const std::string digits = by_uuid ? entry.substr(4, 2) : entry;
      const long gpu = by_uuid ? std::strtol(digits.c_str(), &end, 16) - 0xA0 : std::strtol(digits.c_str(), &end, 10);
      if (end == digits.c_str() || gpu < 0 || gpu >= count) break;
      gpus.push_back(static_cast<int>(gpu));
    }
  } else {
    for (int gpu = 0; gpu < count; ++gpu) gpus.push_back(gpu);
  }
  return gpus;
}

bool valid_device(int device) { return device >= 0 && device < std::ssize(visible_gpus()); }

bool inside(const Allocations& allocations, const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto after = allocations.upper_bound(first);
  if (after == allocations.begin()) return false;
  --after;
  return first + bytes <= after->first + after->second;
}

std::size_t total_bytes() { return static_cast<std::size_t>(setting("FAKE_GPU_MIB", 81000)) << 20; }

std::size_t free_bytes() {
  std::size_t used = loaded_code_bytes;
  for (const auto& [address, bytes] : device_memory) used += bytes;
  return total_bytes() - std::min(used, total_bytes());
}

/// Exactly as large as asked, so that AddressSanitizer sees the first byte too many.
cudaError_t allocate(Allocations& allocations, void** address, std::size_t bytes) {
  if (const cudaError_t status = outside_capture(); status != cudaSuccess) return status;
  const std::size_t alignment = bytes % page_bytes == 0 ? page_bytes : 256;  // whole pages can be shared
  if (posix_memalign(address, alignment, bytes) != 0) return remember(cudaErrorMemoryAllocation);
  allocations[static_cast<std::byte*>(*address)] = bytes;
  return cudaSuccess;
}

cudaError_t release(Allocations& allocations, void* address) {
  if (address == nullptr) return cudaSuccess;
  const cudaError_t status = finish_all_streams();
  stop_sharing(address);
  if (allocations.erase(static_cast<std::byte*>(address)) == 0) violation("memory was freed that was not allocated");
  std::free(address);
  return status;
}

}  // namespace

long setting(const char* variable, long otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::atol(value);
}

bool has_fault(const std::string& name) {
  return std::getenv("FAKE_FAULT") != nullptr && has_fault(name, physical_gpu());
}

bool has_fault(const std::string& name, int gpu) {
  const char* faults = std::getenv("FAKE_FAULT");
  return faults != nullptr && ("," + std::string(faults) + ",").find("," + name + ",") != std::string::npos &&
         setting("FAKE_FAULT_GPU", gpu) == gpu && graph_launches >= setting("FAKE_FAULT_AFTER", 0);
}

bool strikes_now(const std::string& name) {
  static std::map<std::string, long> chances;
  return has_fault(name) && ++chances[name] % setting("FAKE_FAULT_PERIOD", 1000) == 0;
}

int compute_capability() { return static_cast<int>(setting("FAKE_GPU_CAPABILITY", 90)); }
int physical_gpu() { return valid_device(current_device) ? visible_gpus()[current_device] : -1; }
void count_graph_launch() { ++graph_launches; }

void violation(const std::string& what) {
  std::fprintf(stderr, "violation of NVIDIA's rules: %s\n", what.c_str());
  std::abort();
}

void require_device_range(const void* first, std::size_t bytes, std::size_t alignment, const std::string& what) {
  if (!inside(device_memory, first, bytes)) violation(what + " is not inside an allocation on the device");
  if (reinterpret_cast<std::uintptr_t>(first) % alignment != 0) violation(what + " is misaligned");
}

bool on_device(const void* address) { return inside(device_memory, address, 1); }

std::size_t allocation_bytes(const void* address) {
  const auto found = device_memory.find(static_cast<const std::byte*>(address));
  if (found == device_memory.end()) violation("an address is not the start of an allocation on the device");
  return found->second;
}

void apply_stuck_bit() {
  if (!has_fault("stuck_bit")) return;
  for (const auto& [address, bytes] : device_memory) {
    if (bytes == std::size_t{64} << 10) const_cast<std::byte*>(address)[bytes / 2] |= std::byte{1};
  }
}

cudaError_t load_code(const void* code, std::size_t mebibytes) {
  static std::set<const void*> loaded;
  if (!has_fault("late_loading") || loaded.contains(code)) return cudaSuccess;
  if (mebibytes << 20 > free_bytes()) return remember(cudaErrorMemoryAllocation);
  loaded.insert(code);
  loaded_code_bytes += mebibytes << 20;
  return cudaSuccess;
}

cudaError_t start_cuda() {
  [[maybe_unused]] static const bool started = [] {
    while (has_fault("hung_start")) ::pause();
    return ::pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; }) == 0;
  }();
  return forked_after_start ? remember(cudaErrorInitializationError) : cudaSuccess;
}

cudaError_t device_status() {
  if (const cudaError_t status = start_cuda(); status != cudaSuccess) return status;
  return has_fault("lost_device") ? remember(cudaErrorLaunchFailure) : cudaSuccess;
}

cudaError_t remember(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

#define CUDA_ERRORS(X)                                                                            \
  X(cudaSuccess, "no error")                                                                      \
  X(cudaErrorInvalidValue, "invalid argument")                                                    \
  X(cudaErrorMemoryAllocation, "out of memory")                                                   \
  X(cudaErrorInitializationError, "initialization error")                                         \
  X(cudaErrorInvalidConfiguration, "invalid configuration argument")                              \
  X(cudaErrorNoDevice, "no CUDA-capable device is detected")                                      \
  X(cudaErrorInvalidDevice, "invalid device ordinal")                                             \
  X(cudaErrorInvalidResourceHandle, "invalid resource handle")                                    \
  X(cudaErrorNotReady, "device not ready")                                                        \
  X(cudaErrorLaunchFailure, "unspecified launch failure")                                         \
  X(cudaErrorIllegalState, "the operation cannot be performed in the present state")              \
  X(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing")        \
  X(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture") \
  X(cudaErrorStreamCaptureUnjoined, "capturing stream has unjoined work")                         \
  X(cudaErrorStreamCaptureIsolation, "dependency created on uncaptured work in another stream")   \
  X(cudaErrorCapturedEvent, "operation not permitted on an event last recorded in a capturing stream")

const char* cudaGetErrorName(cudaError_t error) {
#define NAME(code, text) {code, #code},
  static const std::map<cudaError_t, const char*> names{CUDA_ERRORS(NAME)};
  return names.at(error);
}

const char* cudaGetErrorString(cudaError_t error) {
#define TEXT(code, text) {code, text},
  static const std::map<cudaError_t, const char*> texts{CUDA_ERRORS(TEXT)};
  return texts.at(error);
}

cudaError_t cudaGetLastError() { return std::exchange(fake::last_error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int* version) {
  fake::start_cuda();  // the real runtime does so even here, and answers whatever comes of it
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (const cudaError_t status = fake::start_cuda(); status != cudaSuccess) return status;
  if (fake::visible_gpus().empty()) return fake::remember(cudaErrorNoDevice);  // and the count is left unwritten
  *count = static_cast<int>(fake::visible_gpus().size());
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (const cudaError_t status = fake::start_cuda(); status != cudaSuccess) return status;
  if (!fake::valid_device(device)) return fake::remember(cudaErrorInvalidDevice);
  fake::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  if (const cudaError_t status = fake::start_cuda(); status != cudaSuccess) return status;
  *device = fake::current_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (const cudaError_t status = fake::start_cuda(); status != cudaSuccess) return status;
  if (!fake::valid_device(device)) return fake::remember(cudaErrorInvalidDevice);
  const int gpu = fake::visible_gpus()[device];
  const char* name = std::getenv("FAKE_GPU_NAME");
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "%s", name == nullptr ? "NVIDIA H100 80GB HBM3" : name);
  std::memset(properties->uuid.bytes, 0xa0 + gpu, sizeof properties->uuid.bytes);
  properties->uuid.bytes[15] = static_cast<char>(0xa0 + gpu + fake::setting("FAKE_HOST", 0));
  properties->pciBusID = 0x10 + gpu;
  properties->totalGlobalMem = fake::total_bytes();
  properties->major = fake::compute_capability() / 10;
  properties->minor = fake::compute_capability() % 10;
  properties->multiProcessorCount = static_cast<int>(fake::setting("FAKE_GPU_SMS", 1));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, device);
  if (attribute == cudaDevAttrMultiProcessorCount) {
    *value = properties.multiProcessorCount;
  } else if (attribute == cudaDevAttrMemoryClockRate) {
    *value = static_cast<int>(1000 * fake::setting("FAKE_GPU_MEMORY_MHZ", 2619));
  } else if (attribute == cudaDevAttrGlobalMemoryBusWidth) {
    *value = static_cast<int>(fake::setting("FAKE_GPU_BUS_BITS", 5120));
  } else {
    fake::violation("the double does not know this device attribute");
  }
  return status;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = fake::free_bytes();
  *total = fake::total_bytes();
  return fake::device_status();
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  if (fake::has_fault("broken_allocator")) return fake::remember(cudaErrorInvalidValue);
  // As if another process took the memory after it was counted. The self-test's ops need less than this.
  if (bytes > fake::free_bytes() || (fake::has_fault("out_of_memory") && bytes > (std::size_t{16} << 20))) {
    return fake::remember(cudaErrorMemoryAllocation);
  }
  const cudaError_t status = fake::allocate(fake::device_memory, address, bytes);
  if (status == cudaSuccess) std::memset(*address, 0xff, std::min<std::size_t>(bytes, 4 << 20));  // never zeros
  return status;
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return fake::allocate(fake::pinned_memory, address, bytes);
}

cudaError_t cudaFree(void* address) { return fake::release(fake::device_memory, address); }
cudaError_t cudaFreeHost(void* address) { return fake::release(fake::pinned_memory, address); }

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {.type = fake::on_device(address) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  fake::require_device_range(address, bytes, 1, "cudaMemsetAsync's target");
  return fake::enqueue(stream, 1e-6, [=] { std::memset(address, value, bytes); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const bool from_host = kind == cudaMemcpyDefault ? !fake::on_device(from) : kind == cudaMemcpyHostToDevice;
  const bool to_host = kind == cudaMemcpyDefault ? !fake::on_device(to) : kind == cudaMemcpyDeviceToHost;
  if (!from_host) fake::require_device_range(from, bytes, 1, "cudaMemcpyAsync's source");
  if (!to_host) fake::require_device_range(to, bytes, 1, "cudaMemcpyAsync's target");
  const bool pageable = (from_host || to_host) && !fake::inside(fake::pinned_memory, from_host ? from : to, bytes);
  if (pageable && fake::capturing(stream)) fake::violation("a graph would copy pageable memory long after this call");
  const double seconds = 1e-6 + static_cast<double>(bytes) / fake::copy_bytes_per_second(to, from);
  if (pageable && from_host) {  // the runtime stages such a copy before it returns
    const auto* first = static_cast<const char*>(from);
    return fake::enqueue(stream, seconds,
                         [to, staged = std::string(first, bytes)] { std::memcpy(to, staged.data(), staged.size()); });
  }
  // The host link's fault spares the self-test's uploads and the losses, which name their direction.
  const bool probes_host_link = kind == cudaMemcpyDefault && from_host != to_host;
  const bool spoilt = (probes_host_link && fake::has_fault("spoilt_host_copy")) ||
                      fake::peer_copy_has_fault("spoilt_peer_copy", to, from);
  const bool dropped = fake::peer_copy_has_fault("dropped_peer_copy", to, from);
  // A copy to pageable memory is promised only to be done by the next synchronisation, so it is no sooner here.
  return fake::enqueue(stream, seconds, [=] {
    if (!dropped) std::memcpy(to, from, bytes);
    if (spoilt)
      static_cast<std::byte*>(to)[bytes / 3] ^= to_host ? std::byte{2} : std::byte{4};  // no round trip mends it
  });
}
