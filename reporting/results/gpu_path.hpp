#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "reporting/results/fields.hpp"

// What lies between a GPU and its CPU, its neighbours and the network. Expected rates follow from it.
namespace gpuaccept {

/// The NVLinks of one GPU that are up and end at one place.
struct NvlinkBundle {
  static constexpr std::string_view to_switch = "switch";

  std::string end;  ///< `to_switch`, or another GPU's PCI address
  int links = 0;

  static constexpr void fields(auto& field) {
    field("end", &NvlinkBundle::end);
    field("links", &NvlinkBundle::links, {.range = Range{0, 1024}});
  }
};

/// Rates are each way, after line coding, at the best that both ends of a link allow. They are 0 where unknown.
struct GpuPath {
  float own_link_gb_per_second = 0;
  float narrowest_link_gb_per_second = 0;  ///< of all the PCIe links up to the CPU, its own among them
  std::string narrowest_link;              ///< "PCIe 4 x8 at 0000:45:00.0"
  int gpus_in_host = 0;                    ///< on the PCI bus, in this job or not
  std::vector<std::string> near_ports;     ///< the network ports behind its PCIe switch, sorted
  std::vector<NvlinkBundle> nvlinks;
  int imex_channels = -1;  ///< that the rank may open; NVLink between hosts needs one. -1 where unknown

  static constexpr void fields(auto& field) {
    constexpr Storage rate{.units = "GB/s", .range = not_negative};
    field("own_link_gb_per_second", &GpuPath::own_link_gb_per_second, rate);
    field("narrowest_link_gb_per_second", &GpuPath::narrowest_link_gb_per_second, rate);
    field("narrowest_link", &GpuPath::narrowest_link);
    field("gpus_in_host", &GpuPath::gpus_in_host, {.range = not_negative});
    field("near_ports", &GpuPath::near_ports);
    field("imex_channels", &GpuPath::imex_channels, {.may_be_absent = true});
    field.others(&GpuPath::nvlinks);
  }
};

/// Such a GPU reaches its CPU over NVLink-C2C, so its PCIe link limits nothing.
inline bool is_beside_grace(std::string_view gpu_name) {
  return gpu_name.starts_with("NVIDIA GH") || gpu_name.starts_with("NVIDIA GB");
}

}  // namespace gpuaccept
