#include "bench/telemetry/nvml_library.hpp"

#include <stdexcept>

#include <dlfcn.h>

namespace gpuaccept::telemetry {
namespace {

/// It is never closed: NCCL shares it, and it has threads of its own.
void* open_nvml() {
  void* handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) throw std::runtime_error(std::string("NVML cannot be loaded: ") + ::dlerror());
  return handle;
}

}  // namespace

NvmlLibrary::NvmlLibrary() : handle_(open_nvml()) {
  const nvmlReturn_t status = nvmlInit_v2();
  if (status != NVML_SUCCESS) throw std::runtime_error("NVML does not start: " + explain(status));
}

NvmlLibrary::~NvmlLibrary() { nvmlShutdown(); }

void* NvmlLibrary::find(const char* name, const char* older_name) const {
  void* symbol = ::dlsym(handle_, name);
  return symbol == nullptr && older_name != nullptr ? ::dlsym(handle_, older_name) : symbol;
}

std::string NvmlLibrary::explain(nvmlReturn_t status) const {
  auto* const words = reinterpret_cast<decltype(&::nvmlErrorString)>(find("nvmlErrorString"));
  return words == nullptr ? "error " + std::to_string(status) : words(status);
}

}  // namespace gpuaccept::telemetry
