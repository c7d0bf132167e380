#include <algorithm>
#include <cstdio>

#include <fmt/format.h>

#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/nvml_library.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::telemetry {
namespace {

class NvmlClock final : public GpuClock {
 public:
  explicit NvmlClock(const GpuAddress& gpu) : address_(gpu.pci_address) {
    require(nvml_.nvmlDeviceGetHandleByPciBusId_v2(gpu.pci_address.c_str(), &device_), "find");
    // Application clocks can be read, and so put back exactly. A lock cannot, and is used only where they are gone.
    has_application_clocks_ = nvml_.application_clock(device_, NVML_CLOCK_MEM, &memory_mhz_) == NVML_SUCCESS &&
                              nvml_.application_clock(device_, NVML_CLOCK_GRAPHICS, &former_mhz_) == NVML_SUCCESS;
    if (!has_application_clocks_)
      require(nvml_.nvmlDeviceGetMaxClockInfo(device_, NVML_CLOCK_MEM, &memory_mhz_), "read the clocks of");
  }

  ~NvmlClock() override {
    if (!changed_) return;
    const nvmlReturn_t status = has_application_clocks_
                                    ? nvml_.set_application_clocks(device_, memory_mhz_, former_mhz_)
                                    : nvml_.nvmlDeviceResetGpuLockedClocks(device_);
    if (status == NVML_SUCCESS) return;
    std::fprintf(stderr, "gpuaccept: warning: the clock of GPU %s was not put back: %s. Run 'nvidia-smi -i %s %s'\n",
                 address_.c_str(), nvml_.explain(status).c_str(), address_.c_str(),
                 has_application_clocks_ ? "-rac" : "-rgc");
  }

  std::vector<int> supported() override {
    std::vector<unsigned> mhz(1024);
    auto count = static_cast<unsigned>(mhz.size());
    require(nvml_.nvmlDeviceGetSupportedGraphicsClocks(device_, memory_mhz_, &count, mhz.data()), "list the clocks of");
    mhz.resize(count);
    std::ranges::sort(mhz, std::greater{});
    return {mhz.begin(), mhz.end()};
  }

  void set(int mhz) override {
    const auto wanted = static_cast<unsigned>(mhz);
    nvmlReturn_t status =
        has_application_clocks_ ? nvml_.set_application_clocks(device_, memory_mhz_, wanted) : NVML_ERROR_NOT_SUPPORTED;
    if (status != NVML_SUCCESS && status != NVML_ERROR_NO_PERMISSION && !(changed_ && has_application_clocks_)) {
      has_application_clocks_ = false;
      status = nvml_.nvmlDeviceSetGpuLockedClocks(device_, wanted, wanted);
    }
    require(status, "set the clock of");
    changed_ = true;
  }

 private:
  void require(nvmlReturn_t status, std::string_view verb) const {
    if (status == NVML_SUCCESS) return;
    throw InputError(fmt::format("--clocks: cannot {} GPU {}: {}", verb, address_,
                                 status == NVML_ERROR_NO_PERMISSION
                                     ? "no permission. It needs root; or leave --clocks out"
                                     : nvml_.explain(status)));
  }

  NvmlLibrary nvml_;
  std::string address_;
  nvmlDevice_t device_{};
  unsigned memory_mhz_ = 0;
  unsigned former_mhz_ = 0;
  bool has_application_clocks_ = false;
  bool changed_ = false;
};

}  // namespace

std::unique_ptr<GpuClock> open_gpu_clock(const GpuAddress& gpu) {
  try {
    return std::make_unique<NvmlClock>(gpu);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("--clocks: {}", error.what()));
  }
}

}  // namespace gpuaccept::telemetry
