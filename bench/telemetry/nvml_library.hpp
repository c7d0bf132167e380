#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include <nvml.h>

namespace gpuaccept::telemetry {

/// A function that an older driver may lack. Calling a missing one fails like any other call.
template <typename Signature>
class NvmlFunction {
 public:
  explicit NvmlFunction(void* symbol) : function_(reinterpret_cast<Signature*>(symbol)) {}

  template <typename... Arguments>
  nvmlReturn_t operator()(Arguments... arguments) const {
    return function_ == nullptr ? NVML_ERROR_FUNCTION_NOT_FOUND : function_(arguments...);
  }

 private:
  Signature* function_;
};

/// The driver's libnvidia-ml.so.1, opened and initialised. Throws std::runtime_error if either fails.
class NvmlLibrary {
  void* handle_;  // first, since the functions are looked up in it

  void* find(const char* name, const char* older_name = nullptr) const;

 public:
  NvmlLibrary();
  ~NvmlLibrary();
  NvmlLibrary(const NvmlLibrary&) = delete;
  NvmlLibrary& operator=(const NvmlLibrary&) = delete;

  std::string explain(nvmlReturn_t status) const;

  /// One of nvml.h's NVML_FI_ fields. Its id is a number here, since older versions of that header lack the names.
  std::optional<std::int64_t> field(nvmlDevice_t device, unsigned id, unsigned scope = 0) const;
  /// How many links to ask about. NVML does not say what it answers for the others.
  unsigned nvlink_count(nvmlDevice_t device) const;
  /// Nothing for a link that the GPU lacks. One that sleeps to save power is up.
  std::optional<bool> nvlink_is_up(nvmlDevice_t device, unsigned link) const;

// Each member has the name and the type that nvml.h declares.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is being declared
#define GPUACCEPT_NVML(name) \
  const NvmlFunction<decltype(::name)> name { find(#name) }
  GPUACCEPT_NVML(nvmlInit_v2);
  GPUACCEPT_NVML(nvmlShutdown);
  GPUACCEPT_NVML(nvmlDeviceGetHandleByUUID);
  GPUACCEPT_NVML(nvmlDeviceGetHandleByPciBusId_v2);
  GPUACCEPT_NVML(nvmlDeviceGetDeviceHandleFromMigDeviceHandle);
  GPUACCEPT_NVML(nvmlDeviceGetMigMode);
  GPUACCEPT_NVML(nvmlDeviceGetSerial);
  GPUACCEPT_NVML(nvmlDeviceGetArchitecture);
  GPUACCEPT_NVML(nvmlDeviceGetUtilizationRates);
  GPUACCEPT_NVML(nvmlDeviceGetClockInfo);
  GPUACCEPT_NVML(nvmlDeviceGetPowerUsage);
  GPUACCEPT_NVML(nvmlDeviceGetTotalEnergyConsumption);
  GPUACCEPT_NVML(nvmlDeviceGetMemoryInfo);
  GPUACCEPT_NVML(nvmlDeviceGetCurrPcieLinkGeneration);
  GPUACCEPT_NVML(nvmlDeviceGetCurrPcieLinkWidth);
  GPUACCEPT_NVML(nvmlDeviceGetPcieReplayCounter);
  GPUACCEPT_NVML(nvmlDeviceGetEccMode);
  GPUACCEPT_NVML(nvmlDeviceGetTotalEccErrors);
  GPUACCEPT_NVML(nvmlDeviceGetRemappedRows);
  GPUACCEPT_NVML(nvmlDeviceGetRowRemapperHistogram);
  GPUACCEPT_NVML(nvmlDeviceGetNvLinkState);
  GPUACCEPT_NVML(nvmlDeviceGetNvLinkErrorCounter);
  GPUACCEPT_NVML(nvmlDeviceGetNvLinkRemoteDeviceType);
  GPUACCEPT_NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2);
  GPUACCEPT_NVML(nvmlDeviceGetFieldValues);
  GPUACCEPT_NVML(nvmlSystemGetDriverVersion);
  GPUACCEPT_NVML(nvmlSystemGetCudaDriverVersion);
  GPUACCEPT_NVML(nvmlDeviceGetCount_v2);
  GPUACCEPT_NVML(nvmlDeviceGetHandleByIndex_v2);
  GPUACCEPT_NVML(nvmlDeviceGetPciInfo_v3);
  GPUACCEPT_NVML(nvmlDeviceGetName);
  GPUACCEPT_NVML(nvmlDeviceGetUUID);
  GPUACCEPT_NVML(nvmlDeviceGetVbiosVersion);
  GPUACCEPT_NVML(nvmlDeviceGetEnforcedPowerLimit);
  GPUACCEPT_NVML(nvmlDeviceGetPowerManagementDefaultLimit);
  GPUACCEPT_NVML(nvmlDeviceGetMaxPcieLinkWidth);
  GPUACCEPT_NVML(nvmlDeviceGetMaxPcieLinkGeneration);
  GPUACCEPT_NVML(nvmlDeviceGetVirtualizationMode);
  GPUACCEPT_NVML(nvmlDeviceGetRetiredPagesPendingStatus);
  GPUACCEPT_NVML(nvmlDeviceGetMaxClockInfo);
  GPUACCEPT_NVML(nvmlDeviceGetSupportedGraphicsClocks);
  GPUACCEPT_NVML(nvmlDeviceSetGpuLockedClocks);
  GPUACCEPT_NVML(nvmlDeviceResetGpuLockedClocks);
  GPUACCEPT_NVML(nvmlEventSetCreate);
  GPUACCEPT_NVML(nvmlEventSetFree);
  GPUACCEPT_NVML(nvmlDeviceRegisterEvents);
  GPUACCEPT_NVML(nvmlEventSetWait_v2);
#undef GPUACCEPT_NVML
  // NOLINTEND(bugprone-macro-parentheses)

  // Spelled out, since some versions of nvml.h lack these or deprecate them.
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, nvmlTemperatureSensors_t, unsigned*)> temperature{
      find("nvmlDeviceGetTemperature")};
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, unsigned long long*)> slowdown_reasons{
      find("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")};
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, nvmlClockType_t, unsigned*)> application_clock{
      find("nvmlDeviceGetApplicationsClock")};
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, unsigned, unsigned)> set_application_clocks{
      find("nvmlDeviceSetApplicationsClocks")};
  /// nvmlMarginTemperature_v1_t
  struct ThermalMargin {
    unsigned version = sizeof(ThermalMargin) | 1U << 24U;
    int degrees = 0;
  };
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, ThermalMargin*)> thermal_margin{find("nvmlDeviceGetMarginTemperature")};
  /// nvmlGpuFabricInfo_v2_t
  struct FabricInfo {
    unsigned version = sizeof(FabricInfo) | 2U << 24U;
    std::array<unsigned char, 16> cluster_uuid{};
    nvmlReturn_t status = NVML_SUCCESS;
    unsigned clique = 0;
    unsigned char state = 0;  ///< 0 without a fabric, 1 before registering with it, 2 during and 3 after
    unsigned health = 0;
  };
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, FabricInfo*)> fabric_info{find("nvmlDeviceGetGpuFabricInfoV")};
  struct Process {
    unsigned pid;
    unsigned long long used_bytes;  ///< all ones where the driver does not tell
    unsigned gpu_instance, compute_instance;
  };
  const NvmlFunction<nvmlReturn_t(nvmlDevice_t, unsigned*, Process*)> compute_processes{
      find("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2")};
};

}  // namespace gpuaccept::telemetry
