// What the GPUs are, and how they are set up.
#include <fstream>

#include "tests/support/nvml/nvml_double.hpp"

using namespace nvml_double;

namespace {

nvmlReturn_t copy_text(const std::string& text, char* out, unsigned length) {
  return std::snprintf(out, length, "%s", text.c_str()) < static_cast<int>(length) ? NVML_SUCCESS
                                                                                   : NVML_ERROR_INSUFFICIENT_SIZE;
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  if (const char* stated = std::getenv("NVML_DOUBLE_DRIVER")) return copy_text(stated, version, length);
  return copy_text(in_scenario("other_driver") ? "535.54.03" : "580.65.06", version, length);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  *version = in_scenario("other_driver") ? 11080 : 13020;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  const char* stated = std::getenv("FAKE_GPUS");
  *count = in_scenario("renumbered") ? gpu_count : stated == nullptr ? 2 : std::atoi(stated);
  return users == 0 ? NVML_ERROR_UNINITIALIZED : NVML_SUCCESS;
}

// As in the real answers of `nvidia-smi -q`: an HGX board has a UUID of zeros, and a tray of an NVL72 its rack's.
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* info) {
  if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const auto setting = [](const char* name) { return std::getenv(name) == nullptr ? 0 : std::atoi(std::getenv(name)); };
  nvmlGpuFabricInfo_v2_t known{
      .version = info->version,
      .cliqueId = static_cast<unsigned>(setting("FAKE_CLIQUE")),
      .state = static_cast<nvmlGpuFabricState_t>(is(device, "unregistered") ? NVML_GPU_FABRIC_STATE_IN_PROGRESS
                                                                            : NVML_GPU_FABRIC_STATE_COMPLETED),
      .healthMask = is(device, "degraded") ? 0x1a9U : 0x1aaU};
  known.clusterUuid[15] = static_cast<unsigned char>(setting("FAKE_RACK"));
  return answer(device, reinterpret_cast<nvmlGpuFabricInfo_v2_t*>(info), known);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return answer(device, pci, {.bus = static_cast<unsigned>(0x10 + device->number)});
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return copy_text("GPU-" + uuid_of(device->number), uuid, length);
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char* version, unsigned length) {
  return copy_text(is(device, "old_vbios") ? "96.00.61.00.01" : "96.00.99.00.01", version, length);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* mw) {
  return answer(device, mw, is(device, "capped") ? 500'000 : 700'000);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned* mw) {
  return answer(device, mw, 700'000);
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* lanes) { return answer(device, lanes, 16); }
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* value) {
  return answer(device, value, 5);
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device, nvmlGpuVirtualizationMode_t* mode) {
  return answer(device, mode,
                is(device, "vgpu") ? NVML_GPU_VIRTUALIZATION_MODE_VGPU : NVML_GPU_VIRTUALIZATION_MODE_NONE);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* processes) {
  // A job that begins once the processes have been listed for the first time.
  const std::string listed = state_file("listed");
  const bool has_begun = is(device, "busy_later") && std::ifstream(listed);
  if (is(device, "busy_later")) std::ofstream(listed) << '\n';
  const unsigned running = is(device, "busy") || has_begun ? 1 : 0;
  if (std::exchange(*count, running) < running) return NVML_ERROR_INSUFFICIENT_SIZE;
  // No real process has so high a number, so the caller never takes it for its own.
  if (running > 0) *processes = {.pid = 4242424, .usedGpuMemory = 1ULL << 30U};
  return NVML_SUCCESS;
}

}  // extern "C"
