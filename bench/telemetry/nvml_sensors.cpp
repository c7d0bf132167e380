#include <array>
#include <cmath>
#include <optional>
#include <stdexcept>

#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/nvml_library.hpp"

namespace gpuaccept::telemetry {
namespace {

using Count = GpuCounters::Count;

// From Hopper on, some drivers give NVLink's counters only as fields. Older versions of nvml.h lack their ids.
constexpr unsigned nvlink_replay_field = 161;
constexpr unsigned nvlink_recovery_field = 162;
constexpr unsigned nvlink_crc_field = 163;
// Packets that were malformed, overran a buffer, had errors, were marked bad by their sender or had a wrong header;
// bursts of errors; and wrong symbols. NVIDIA's DCGM fails a GPU for a rise in any of them.
constexpr std::array nvlink5_error_fields{206U, 207U, 208U, 209U, 210U, 211U, 221U};
constexpr unsigned nvlink5_effective_error_rate_field = 220;
constexpr unsigned nvlink5_symbol_error_rate_field = 222;
constexpr unsigned nvlink5_recovery_field = 215;  // failed ones too
constexpr unsigned c2c_count_field = 170;
constexpr unsigned c2c_crc_field = 231;

float scaled(Count count, double factor = 1) {
  return count ? static_cast<float>(static_cast<double>(*count) * factor) : not_read;
}

void add_to(Count& total, Count more) {
  if (more) total = total.value_or(0) + *more;
}

/// A rate of bit errors is packed as a mantissa and a negative power of ten. For no errors a driver gives 15e-255, or
/// up to 15e-238 for a whole GPU.
double unpacked_rate(std::int64_t packed_rate) {
  constexpr std::uint64_t exponent_of_none = 238;
  const auto bits = static_cast<std::uint64_t>(packed_rate);
  const std::uint64_t mantissa = bits >> 8U & 0xfU;
  const std::uint64_t exponent = bits & 0xffU;
  return exponent < exponent_of_none ? static_cast<double>(mantissa) * std::pow(10, -static_cast<double>(exponent)) : 0;
}

class NvmlSensors final : public GpuSensors {
 public:
  explicit NvmlSensors(const GpuAddress& gpu) {
    find_device(gpu);
    learn_features();
    first_energy_mj_ = read<unsigned long long>(nvml_.nvmlDeviceGetTotalEnergyConsumption);
    // Unlike the kernel log, events need no root.
    if (nvml_.nvmlEventSetCreate(&events_) != NVML_SUCCESS) return;
    watching_ = ok(nvml_.nvmlDeviceRegisterEvents(device_, nvmlEventTypeXidCriticalError, events_));
  }

  ~NvmlSensors() override {
    if (events_ != nullptr) nvml_.nvmlEventSetFree(events_);
  }

  void describe(RankTelemetry& record) const override {
    record.xid_events_watched = watching_;
    record.without_ecc = without_ecc_;
    record.mig = mig_;
    record.serial = serial_.data();
    record.nvls_capable = nvls_capable_;
    record.lost = lost_;
    record.least_thermal_margin_c = least_margin_c_;
    record.nvlink_bit_error_rate = bit_error_rate_;
    record.banks_short_of_spare_rows = banks_short_of_spare_rows_;
  }

  GpuSample sample() override {
    GpuSample sample;
    if (nvmlUtilization_t rates{}; ok(nvml_.nvmlDeviceGetUtilizationRates(device_, &rates))) {
      sample.utilization = static_cast<float>(rates.gpu) / 100;
    }
    if (nvmlMemory_t memory{}; ok(nvml_.nvmlDeviceGetMemoryInfo(memory_owner_, &memory))) {
      sample.memory_used_bytes = static_cast<float>(memory.used);
    }
    if (const Count reasons = read<unsigned long long>(nvml_.slowdown_reasons)) {
      sample.slowdown_reasons = static_cast<std::int32_t>(*reasons & 0x7fffffff);
    }
    if (const Count energy_mj = read<unsigned long long>(nvml_.nvmlDeviceGetTotalEnergyConsumption)) {
      if (first_energy_mj_) sample.energy_joules = scaled(*energy_mj - *first_energy_mj_, 1e-3);
    }
    sample.temperature_c = scaled(read<unsigned>(nvml_.temperature, NVML_TEMPERATURE_GPU));
    // The results file has no room for a margin that no GPU could have.
    if (NvmlLibrary::ThermalMargin margin;
        ok(nvml_.thermal_margin(device_, &margin)) && margin.degrees > -200 && margin.degrees < 200)
      least_margin_c_ = std::fmin(least_margin_c_, static_cast<float>(margin.degrees));
    // Cards without the sensor may answer 0.
    if (const Count degrees = field(NVML_FI_DEV_MEMORY_TEMP); degrees > 0)
      sample.memory_temperature_c = scaled(degrees);
    sample.sm_clock_mhz = scaled(read<unsigned>(nvml_.nvmlDeviceGetClockInfo, NVML_CLOCK_SM));
    sample.memory_clock_mhz = scaled(read<unsigned>(nvml_.nvmlDeviceGetClockInfo, NVML_CLOCK_MEM));
    sample.peak_power_w = sample.power_w = scaled(read<unsigned>(nvml_.nvmlDeviceGetPowerUsage), 1e-3);
    sample.pcie_generation = scaled(read<unsigned>(nvml_.nvmlDeviceGetCurrPcieLinkGeneration));
    sample.pcie_width = scaled(read<unsigned>(nvml_.nvmlDeviceGetCurrPcieLinkWidth));
    return sample;
  }

  GpuCounters counters() override {
    GpuCounters counters{.corrected_ecc = ecc_errors(NVML_MEMORY_ERROR_TYPE_CORRECTED, ecc_counter_),
                         .uncorrected_ecc = ecc_errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, ecc_counter_),
                         .pcie_replays = read<unsigned>(nvml_.nvmlDeviceGetPcieReplayCounter)};
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (ok(nvml_.nvmlDeviceGetRemappedRows(device_, &corrected, &uncorrected, &pending, &failed))) {
      counters.corrected_remaps = corrected;
      counters.uncorrected_remaps = uncorrected;
      counters.remap_pending = pending;
      counters.remap_failed = failed;
    }
    if (nvmlRowRemapperHistogramValues_t banks{}; ok(nvml_.nvmlDeviceGetRowRemapperHistogram(device_, &banks)))
      banks_short_of_spare_rows_ = std::int64_t{banks.low} + banks.none;
    for (unsigned link = 0, links = nvml_.nvlink_count(device_); link < links; ++link) add_link(link, counters);
    const std::int64_t c2c_links = std::min<std::int64_t>(field(c2c_count_field).value_or(0), NVML_NVLINK_MAX_LINKS);
    for (unsigned link = 0; link < c2c_links; ++link) add_to(counters.c2c_errors, field(c2c_crc_field, link));
    counters.lifetime_corrected_ecc = ecc_errors(NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_AGGREGATE_ECC);
    counters.lifetime_uncorrected_ecc = ecc_errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_AGGREGATE_ECC);
    return counters;
  }

  std::vector<int> take_xids() override {
    constexpr std::size_t most_at_once = 64;  // a storm of them must not stop the sampling
    std::vector<int> xids;
    while (watching_ && xids.size() < most_at_once) {
      nvmlEventData_t event{};
      const nvmlReturn_t status = nvml_.nvmlEventSetWait_v2(events_, &event, 0U);
      if (status == NVML_ERROR_TIMEOUT) break;
      watching_ = ok(status);
      if (watching_) xids.push_back(static_cast<int>(event.eventData));
    }
    return xids;
  }

 private:
  bool ok(nvmlReturn_t status) {
    lost_ |= status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED;
    return status == NVML_SUCCESS;
  }

  /// For the many functions of the form f(device, selectors..., &value).
  template <typename Value, typename Function, typename... Selectors>
  Count read(const Function& function, Selectors... selectors) {
    Value value{};
    return ok(function(device_, selectors..., &value)) ? Count(static_cast<std::int64_t>(value)) : std::nullopt;
  }

  Count field(unsigned id, unsigned scope = 0) { return nvml_.field(device_, id, scope); }

  void find_device(const GpuAddress& gpu) {
    nvmlReturn_t status = NVML_ERROR_NOT_FOUND;
    if (!gpu.uuid.empty()) status = nvml_.nvmlDeviceGetHandleByUUID(gpu.uuid.c_str(), &device_);
    // CUDA gives a slice's UUID as bare bytes, and NVML knows it only under this prefix.
    if (status != NVML_SUCCESS && gpu.uuid.starts_with("GPU-")) {
      status = nvml_.nvmlDeviceGetHandleByUUID(("MIG-" + gpu.uuid.substr(4)).c_str(), &device_);
    }
    if (status != NVML_SUCCESS && !gpu.pci_address.empty()) {
      status = nvml_.nvmlDeviceGetHandleByPciBusId_v2(gpu.pci_address.c_str(), &device_);
    }
    if (status != NVML_SUCCESS) throw std::runtime_error("NVML does not find the GPU: " + nvml_.explain(status));

    // A slice has memory of its own; every other sensor is its parent's.
    memory_owner_ = device_;
    nvmlDevice_t parent{};
    if (nvml_.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(device_, &parent) == NVML_SUCCESS) device_ = parent;
  }

  void learn_features() {
    unsigned mig_mode = 0;
    unsigned pending_mig_mode = 0;
    mig_ = ok(nvml_.nvmlDeviceGetMigMode(device_, &mig_mode, &pending_mig_mode)) && mig_mode == NVML_DEVICE_MIG_ENABLE;

    if (!ok(nvml_.nvmlDeviceGetSerial(device_, serial_.data(), NVML_DEVICE_SERIAL_BUFFER_SIZE))) serial_ = {};

    nvmlEnableState_t ecc{};
    nvmlEnableState_t pending_ecc{};
    const nvmlReturn_t status = nvml_.nvmlDeviceGetEccMode(device_, &ecc, &pending_ecc);
    without_ecc_ = status == NVML_ERROR_NOT_SUPPORTED || (ok(status) && ecc == NVML_FEATURE_DISABLED);

    const Count architecture = read<nvmlDeviceArchitecture_t>(nvml_.nvmlDeviceGetArchitecture);
    const Count neighbour = read<nvmlIntNvLinkDeviceType_t>(nvml_.nvmlDeviceGetNvLinkRemoteDeviceType, 0U);
    nvls_capable_ = !mig_ && architecture >= NVML_DEVICE_ARCH_HOPPER && architecture != NVML_DEVICE_ARCH_UNKNOWN &&
                    neighbour == NVML_NVLINK_DEVICE_TYPE_SWITCH;

    // Under MIG the count since the driver's start may be withheld. The lifetime count rises just the same.
    if (!ecc_errors(NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC)) ecc_counter_ = NVML_AGGREGATE_ECC;
  }

  Count ecc_errors(nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter) {
    return read<unsigned long long>(nvml_.nvmlDeviceGetTotalEccErrors, type, counter);
  }

  void add_link(unsigned link, GpuCounters& counters) {
    const std::optional<bool> up = nvml_.nvlink_is_up(device_, link);
    if (!up) return;
    add_to(counters.nvlinks_active, *up ? 1 : 0);
    const auto errors = [&](nvmlNvLinkErrorCounter_t counter, unsigned field_id) {
      const Count count = read<unsigned long long>(nvml_.nvmlDeviceGetNvLinkErrorCounter, link, counter);
      return count ? count : field(field_id, link);
    };
    add_to(counters.nvlink_crc_errors, errors(NVML_NVLINK_ERROR_DL_CRC_FLIT, nvlink_crc_field));
    add_to(counters.nvlink_replays, errors(NVML_NVLINK_ERROR_DL_REPLAY, nvlink_replay_field));
    const Count recoveries = errors(NVML_NVLINK_ERROR_DL_RECOVERY, nvlink_recovery_field);
    add_to(counters.nvlink_recoveries, recoveries ? recoveries : field(nvlink5_recovery_field, link));
    for (const unsigned id : nvlink5_error_fields) add_to(counters.nvlink_uncorrected_errors, field(id, link));
    if (const Count rate = field(nvlink5_symbol_error_rate_field, link))
      add_to(counters.nvlinks_with_symbol_errors, unpacked_rate(*rate) > 0 ? 1 : 0);
    if (const Count rate = field(nvlink5_effective_error_rate_field, link))
      bit_error_rate_ = std::fmax(bit_error_rate_, static_cast<float>(unpacked_rate(*rate)));
  }

  NvmlLibrary nvml_;
  nvmlDevice_t device_{};
  nvmlDevice_t memory_owner_{};
  nvmlEventSet_t events_{};
  nvmlEccCounterType_t ecc_counter_ = NVML_VOLATILE_ECC;
  Count first_energy_mj_;
  Count banks_short_of_spare_rows_;
  float least_margin_c_ = not_read;
  float bit_error_rate_ = not_read;
  std::array<char, NVML_DEVICE_SERIAL_BUFFER_SIZE + 1> serial_{};
  bool watching_ = false;
  bool without_ecc_ = false;
  bool mig_ = false;
  bool nvls_capable_ = false;
  bool lost_ = false;
};

}  // namespace

std::unique_ptr<GpuSensors> open_gpu_sensors(const GpuAddress& gpu) { return std::make_unique<NvmlSensors>(gpu); }

}  // namespace gpuaccept::telemetry
