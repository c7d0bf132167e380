// The CUDA runtime's peer access and IPC. An opened handle is fresh memory: the other process sees no write to it.
#include <cstdio>
#include <cstring>
#include <map>

#include <strings.h>
#include <unistd.h>

#include "tests/support/cuda/machine.hpp"

namespace gpuaccept::fake {
namespace {

struct Export {
  pid_t process;
  int gpu;
  std::size_t bytes;
};

std::map<const void*, int> gpu_of_opened;

}  // namespace

double copy_bytes_per_second(const void* to, const void* from) {
  if (!on_device(to) || !on_device(from)) return has_fault("slow_host_link") ? 1e8 : 50e9;
  const auto opened = gpu_of_opened.find(gpu_of_opened.contains(to) ? to : from);
  if (opened == gpu_of_opened.end()) return 1400e9;
  return has_fault("slow_peer_link") || has_fault("slow_peer_link", opened->second) ? 1e8 : 370e9;
}

}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, device);
  if (length < 13) fake::violation("a PCI address needs 13 characters");
  std::snprintf(text, length, "0000:%02X:00.0", properties.pciBusID);
  return status;
}

cudaError_t cudaDeviceGetByPCIBusId(int* device, const char* address) {
  char own[32];
  for (int each = 0; cudaDeviceGetPCIBusId(own, sizeof own, each) == cudaSuccess; ++each) {
    if (strcasecmp(own, address) != 0) continue;
    *device = each;
    return cudaSuccess;
  }
  return fake::remember(cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceCanAccessPeer(int* reachable, int device, int peer) {
  *reachable = device != peer ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* address) {
  const fake::Export exported{getpid(), fake::physical_gpu(), fake::allocation_bytes(address)};
  std::memcpy(handle, &exported, sizeof exported);
  return fake::device_status();
}

cudaError_t cudaIpcOpenMemHandle(void** address, cudaIpcMemHandle_t handle, unsigned flags) {
  fake::Export exported{};
  std::memcpy(&exported, &handle, sizeof exported);
  if (exported.process == getpid()) fake::violation("a process opened its own IPC handle");
  if (flags != cudaIpcMemLazyEnablePeerAccess || fake::has_fault("no_ipc")) {
    return fake::remember(cudaErrorInvalidValue);
  }
  const cudaError_t status = cudaMalloc(address, exported.bytes);
  if (status == cudaSuccess) fake::gpu_of_opened[*address] = exported.gpu;
  return status;
}

cudaError_t cudaIpcCloseMemHandle(void* address) {
  if (fake::gpu_of_opened.erase(address) == 0) fake::violation("memory was closed that no IPC handle had opened");
  return cudaFree(address);
}
