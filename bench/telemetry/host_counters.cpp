// The files are those of Linux's Documentation/ABI/testing: sysfs-bus-pci-devices-aer_stats and sysfs-devices-edac.
#include "bench/telemetry/host_counters.hpp"

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "bench/telemetry/host_paths.hpp"
#include "bench/telemetry/quiet_thread.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::telemetry {
namespace {

void add_counter(std::vector<HostCounter>& counters, HostCounter counter, OptionalCount value) {
  constexpr std::int64_t most_stored = 1'000'000'000'000'000;  // a device that has gone may read as all ones
  if (!value || *value > most_stored) return;
  counter.before = counter.after = *value;
  counters.push_back(std::move(counter));
}

/// The number on the line that starts with `label`, in a file with a line for each kind of error.
OptionalCount count_in(const std::vector<std::string>& lines, std::string_view label) {
  for (const std::string& line : lines) {
    if (!line.starts_with(label)) continue;
    const std::string digits = trimmed(std::string_view(line).substr(label.size()));
    std::int64_t count = -1;
    std::from_chars(digits.data(), digits.data() + digits.size(), count);
    if (count >= 0) return count;
  }
  return std::nullopt;
}

/// An "advisory" error is a request that the device refused, as when software looks for a function that is not there.
/// It tells nothing of the link. Linux has had two names for it.
OptionalCount corrected_link_errors(const std::vector<std::string>& lines) {
  const OptionalCount total = count_in(lines, "TOTAL_ERR_COR");
  const OptionalCount advisory = std::max(count_in(lines, "NonFatalErr"), count_in(lines, "Advisory Non-Fatal"));
  return total ? OptionalCount(std::max<std::int64_t>(*total - advisory.value_or(0), 0)) : std::nullopt;
}

/// Each device on the path to one that a job depends on, with a label that tells which. A link's errors are counted at
/// the end that receives the damaged packet, so the bridges count as much as the ends.
std::map<std::string, std::string> devices_on_paths(const HostFiles& files, const std::vector<NetworkPort>& ports) {
  std::map<std::string, std::string> ends;  // what is at each address
  for (const NetworkPort& port : ports) {
    if (!port.pci_address.empty()) ends.try_emplace(port.pci_address, "the adapter of " + port.name);
  }
  for (const std::string& address : files.entries("sys/bus/pci/devices")) {
    if (files.line("sys/bus/pci/devices/" + address + "/vendor") != "0x10de") continue;
    const PciDevice device = files.pci_device(address);
    if (device.is_nvidia_gpu()) ends[address] = "GPU " + address;
    if (device.is_nvswitch()) ends[address] = "NVSwitch " + address;
  }
  std::map<std::string, std::vector<std::string>> below;
  for (const auto& [address, name] : ends) {
    for (const std::string& bridge : files.pci_chain("sys/bus/pci/devices/" + address)) below[bridge].push_back(name);
  }
  std::map<std::string, std::string> labels = ends;
  for (const auto& [address, names] : below) labels.try_emplace(address, "a bridge above " + short_list(names, 2));
  return labels;
}

void add_pcie_counters(std::vector<HostCounter>& counters, const HostFiles& files,
                       const std::vector<NetworkPort>& ports) {
  for (const auto& [address, label] : devices_on_paths(files, ports)) {
    const std::string start = "sys/bus/pci/devices/" + address + "/aer_dev_";
    const auto lines_of = [&](const char* kind) { return split(files.text(start + kind), '\n'); };
    for (const auto& [name, count] :
         {std::pair{host_counter::pcie_corrected, corrected_link_errors(lines_of("correctable"))},
          {host_counter::pcie_nonfatal, count_in(lines_of("nonfatal"), "TOTAL_ERR_NONFATAL")},
          {host_counter::pcie_fatal, count_in(lines_of("fatal"), "TOTAL_ERR_FATAL")}}) {
      add_counter(counters, {CountedPart::pcie_device, address, std::string(name), 0, 0, label}, count);
    }
  }
}

/// `infix` is "ce" or "ue", as in the files' names. The controller gets the errors that belong to none of its modules.
void add_memory_counters(std::vector<HostCounter>& counters, const HostFiles& files, const std::string& controller,
                         std::string_view name, std::string_view infix) {
  const std::string folder = "sys/devices/system/edac/mc/" + controller;
  const OptionalCount unplaced = files.number(fmt::format("{}/{}_noinfo_count", folder, infix));
  bool counts_by_module = false;
  for (const std::string& module : files.entries(folder)) {
    if (!module.starts_with("dimm") && !module.starts_with("rank")) continue;
    const OptionalCount count = files.number(fmt::format("{}/{}/dimm_{}_count", folder, module, infix));
    const std::string label = terminal_safe(files.line(fmt::format("{}/{}/dimm_label", folder, module)));
    add_counter(counters,
                {CountedPart::memory, fmt::format("{}/{}", controller, module), std::string(name), 0, 0, label}, count);
    counts_by_module = counts_by_module || count;
  }
  // The controller's total includes the errors that it could not place.
  const OptionalCount total = std::max(files.number(fmt::format("{}/{}_count", folder, infix)), unplaced);
  add_counter(counters, {CountedPart::memory, controller, std::string(name)}, counts_by_module ? unplaced : total);
}

std::int64_t parts_of_kind(const std::vector<HostCounter>& counters, CountedPart kind) {
  std::set<std::string_view> parts;
  for (const HostCounter& counter : counters) {
    if (counter.kind == kind) parts.insert(counter.part);
  }
  return std::ssize(parts);
}

}  // namespace

std::vector<HostCounter> read_host_counters(const HostFiles& files) {
  std::vector<HostCounter> counters;
  const std::vector<NetworkPort> ports = network_ports(files);
  add_pcie_counters(counters, files, ports);
  for (const std::string& controller : files.entries("sys/devices/system/edac/mc")) {
    add_memory_counters(counters, files, controller, host_counter::memory_corrected, "ce");
    add_memory_counters(counters, files, controller, host_counter::memory_uncorrected, "ue");
  }
  for (const PortCounter& counter : read_port_counters(files, ports)) {
    if (counter.name != sent_bytes_counter)
      add_counter(counters, {CountedPart::port, counter.port, counter.name}, counter.before);
  }
  return counters;
}

void advance(std::vector<HostCounter>& counters, const std::vector<HostCounter>& now) {
  std::map<std::pair<std::string, std::string>, std::size_t> places;
  for (std::size_t at = 0; at < counters.size(); ++at) places[{counters[at].part, counters[at].name}] = at;
  for (const HostCounter& reading : now) {
    const auto place = places.find({reading.part, reading.name});
    if (place == places.end()) {
      counters.push_back(reading);
      continue;
    }
    // Errors that were seen must outlast the clearing of their counter.
    HostCounter& known = counters[place->second];
    if (reading.after < known.after && known.rise() == 0) known.before = known.after = 0;
    known.after = std::max(known.after, reading.after);
  }
}

struct HostWatch::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<HostCounter> counters;
  int readings_begun = 0;
  int readings_done = 0;
  bool wanted = false;  ///< a reading, ahead of its time
  bool stopping = false;

  void keep_reading(const HostFiles& files, std::chrono::milliseconds interval) {
    for (std::unique_lock lock(mutex); !stopping;) {
      wanted = false;
      ++readings_begun;
      lock.unlock();
      const std::vector<HostCounter> now = read_host_counters(files);
      lock.lock();
      advance(counters, now);
      ++readings_done;
      changed.notify_all();
      changed.wait_for(lock, interval, [this] { return stopping || wanted; });
    }
  }
};

HostWatch::HostWatch(const HostFiles& files, std::chrono::milliseconds interval) : shared_(std::make_shared<Shared>()) {
  quiet_thread([shared = shared_, files, interval](const std::stop_token&) {
    shared->keep_reading(files, interval);
  }).detach();
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait_for(lock, std::chrono::seconds(5), [&] { return shared_->readings_done > 0; });
}

HostWatch::~HostWatch() {
  const std::lock_guard lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
}

void HostWatch::count_now(std::chrono::milliseconds patience) {
  std::unique_lock lock(shared_->mutex);
  const int next_reading = shared_->readings_begun + 1;
  shared_->wanted = true;
  shared_->changed.notify_all();
  shared_->changed.wait_for(lock, patience, [&] { return shared_->readings_done >= next_reading; });
}

void HostWatch::report(RankTelemetry& record) const {
  const std::lock_guard lock(shared_->mutex);
  record.host_counters = shared_->counters;
  record.counted_pcie_devices = parts_of_kind(record.host_counters, CountedPart::pcie_device);
  record.counted_memory_parts = parts_of_kind(record.host_counters, CountedPart::memory);
}

}  // namespace gpuaccept::telemetry
