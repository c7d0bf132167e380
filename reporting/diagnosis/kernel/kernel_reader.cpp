#include "reporting/diagnosis/kernel/kernel_reader.hpp"

#include <algorithm>

#include "reporting/text/lists.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_links = 65'536;
constexpr std::size_t longest_stamp_bytes = 192;
constexpr std::string_view link_up_phrases[] = {"Link up", "Link is Up", "Link is up", "Link Up", "Link ACTIVE"};
constexpr std::string_view link_down_phrases[] = {"Link down", "Link is Down", "Link is down", "Link Down",
                                                  "Link DOWN"};

constexpr std::string_view device_phrases[] = {"] type 00 class 0x", "NVRM: GPU at PCI:", "nvidia 000"};

/// Where syslog's " kernel: " starts. Searching for its space would stop at every word.
std::size_t find_kernel_tag(std::string_view line) {
  const std::size_t at = line.find("kernel: ", 1);
  return at != npos && line[at - 1] == ' ' ? at - 1 : npos;
}

/// The last "0000:3a:00.0" in the text.
std::string_view last_pci_address(std::string_view text) {
  constexpr std::size_t size = 12;
  for (std::size_t dot = text.rfind('.'); dot != npos && dot >= size - 2; dot = text.rfind('.', dot - 1)) {
    const std::string_view word = text.substr(dot - (size - 2), size);
    if (word.size() == size && word[4] == ':' && word[7] == ':' && is_digit(word[11]) && is_digit(word[0])) {
      const bool is_time = dot + 2 < text.size() && is_digit(text[dot + 2]);
      if (!is_time) return word;
    }
  }
  return {};
}

/// "PCI:0000:3a:00 GPU-I:05): 13, pid=..." gives the address, and the text from the number on.
std::pair<std::string_view, std::string_view> split_xid(std::string_view message) {
  skip(message, "PCI:");
  return {first_word(before(message, ")")), trim(after(message, "):"))};
}

}  // namespace

bool has_kernel_stamp(const Line& whole_line) {
  std::string_view line = trim(whole_line.text.substr(0, longest_stamp_bytes));
  if (whole_line.label.kernel || find_kernel_tag(line) != npos) return true;
  if (begins(line, "kern  :")) return true;                            // dmesg -x
  if (starts_like(line, "9999-99-99T99:99:99,999999")) return true;    // dmesg --time-format iso
  if (starts_like(line, "[aaa aaa 89 99:99:99 9999] ")) return true;   // dmesg -T
  if (starts_like(line, "9,9") && contains(line, ",-;")) return true;  // /dev/kmsg
  if (starts_like(line, "<9>[")) line.remove_prefix(3);                // dmesg -r
  if (!skip(line, "[")) return false;
  line = trim(line);
  const std::size_t seconds = leading(line, is_digit).size();
  // The seconds since 1970, with which UCX starts its lines, have ten digits. No host is up for so long.
  return seconds > 0 && seconds < 10 && starts_like(line.substr(seconds), ".999999]");
}

void KernelReader::add_phrases(PhraseFinder& finder, std::uint64_t tag) {
  for (const std::string_view phrase :
       {"NVRM: ", "SXid (", "AER: Corr", "AER: Uncorr", "AER: Multiple", "PCIe Bus Error", "[Hardware Error]",
        "Linux version ", "detected NVSwitch ", "EDAC MC"}) {
    finder.add(phrase, tag);
  }
  kernel_signatures().add_phrases(finder, tag);
  for (const std::string_view phrase : device_phrases) finder.add(phrase, tag);
  for (const std::string_view phrase : link_up_phrases) finder.add(phrase, tag);
  for (const std::string_view phrase : link_down_phrases) finder.add(phrase, tag);
}

Name KernelReader::host_of(const Line& line) {
  // journalctl has more ways to print the time than are stripped.
  const std::string_view start = line.text.substr(0, longest_stamp_bytes);
  if (const std::size_t tag = line.label.kernel ? npos : find_kernel_tag(start); tag != npos) {
    // With `journalctl --no-hostname` the word is the time, which is no valid name.
    if (const Name host = names_.sure_host(last_word(start.substr(0, tag)))) return host;
  }
  return line.label.system_log ? names_.sure_host(line.label.host) : names_.host(line.label.host);
}

bool KernelReader::read_signature(const Line& line) {
  const Signature* signature = kernel_signatures().match(line.text);
  if (signature == nullptr) return false;
  if (signature->fault.id == "pcie.iommu_fault") {
    read_iommu_fault(line);
  } else {
    // A link that failed to train names the address of its far end.
    const std::string_view part = last_pci_address(before(line.text, "remote PCI"));
    ledger_.add({signature->fault, host_of(line), no_name, part}, line);
  }
  return true;
}

/// The boot's listing of the bus reads "pci 0000:41:00.0: [10de:2330] type 00 class 0x030200".
void KernelReader::note_device(const Line& line) {
  const std::string_view text = line.text;
  std::string_view address = after(text, "GPU at PCI:");
  if (contains(text, "] type 00 class 0x")) {
    hosts_with_bus_listed_.insert(host_of(line));
    if (contains(text, "[10de:") || contains(text, "[15b3:")) address = last_pci_address(text);
  } else if (address.empty()) {
    address = after(text, "nvidia ");
  }
  if (address.size() >= 10 && address[4] == ':' && own_devices_.size() < most_links)
    own_devices_.emplace(host_of(line), address.substr(5, 5));
}

/// AMD's reads "nvidia 0000:41:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT ...", or has "device=41:00.0"; Intel's has
/// "Request device [41:00.0]". Management controllers and USB chips cause such faults on healthy hosts.
void KernelReader::read_iommu_fault(const Line& line) {
  const std::string_view start = before(line.text, ": AMD-Vi");
  std::string_view address = last_pci_address(start);
  const std::string_view driver = address.empty() ? "" : last_word(before(start, address));
  if (address.empty()) {
    const std::string_view named = after(line.text, contains(line.text, "device [") ? "device [" : "device=");
    address = before(first_word(named), "]");
  }
  // Some kernels print "0x41:0x00.0".
  std::string slot(before(address, "."));
  for (std::size_t at = slot.find("0x"); at != npos; at = slot.find("0x")) slot.erase(at, 2);
  slot.erase(0, slot.size() - std::min<std::size_t>(slot.size(), 5));

  const Name host = host_of(line);
  const bool ours = driver == "nvidia" || driver == "mlx5_core" || own_devices_.contains({host, slot});
  const bool anonymous =
      !contains(line.text, ": AMD-Vi: Event") || driver.empty() || driver == "pci" || driver == "vfio-pci";
  if (ours || (anonymous && !hosts_with_bus_listed_.contains(host)))
    ledger_.add({{"pcie.iommu_fault", ours ? Weight::direct : Weight::echo, false, ours}, host, no_name, address},
                line);
}

bool KernelReader::read(const Line& line) {
  const bool has_xid = contains(line.text, "Xid (");
  if ((!has_xid || line.text.size() > 1024) && read_signature(line) && !has_xid) return true;
  if (!has_xid && std::ranges::any_of(device_phrases, [&](auto phrase) { return contains(line.text, phrase); }))
    note_device(line);
  if (const std::size_t at = line.text.find("NVRM: "); at != npos) {
    // Lines glued together may hold several Xids.
    std::string_view rest = line.text.substr(at);
    while (skip(rest, "NVRM: ")) {
      const std::string_view message = before(rest, "NVRM: ");
      read_driver(message.substr(0, 1024), line);
      rest.remove_prefix(message.size());
    }
    return true;
  }
  if (const std::string_view message = after(line.text, "SXid ("); !message.empty()) {
    read_switch(message, line);
    return true;
  }
  if (contains(line.text, "Linux version ") && has_kernel_stamp(line)) {
    const Name host = host_of(line);
    links_up_.erase(links_up_.lower_bound({host, ""}), links_up_.lower_bound({host + 1, ""}));
    return true;
  }
  return read_link(line) || read_pcie(line) || read_fabric_manager(line) || read_corrected_memory(line);
}

/// "detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:07:00.0", which repeats an SXid.
bool KernelReader::read_fabric_manager(const Line& line) {
  const std::string_view message = after(line.text, "detected NVSwitch ");
  const std::optional<int> number = leading_integer(after(message, "fatal error "));
  if (!number) return false;
  const std::string id = "sxid." + std::to_string(*number);
  ledger_.add({{id, Weight::echo}, host_of(line), no_name, last_pci_address(message)}, line);
  return true;
}

/// "EDAC MC2: 37 CE memory read error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0 (channel:1 slot:0 ..."
bool KernelReader::read_corrected_memory(const Line& line) {
  constexpr std::size_t most_modules = 4096;
  const std::string_view message = after(after(line.text, "EDAC MC"), ": ");
  const std::optional<int> count = leading_integer(message);
  if (!count || !begins(after(message, " "), "CE ")) return false;
  const std::string_view module = before(after(message, " on "), " (").substr(0, 64);
  const std::pair key(host_of(line), std::string(module));
  // Past the limit, a further module's errors are counted with another's.
  Ledger& errors = modules_.size() < most_modules || modules_.contains(key) ? modules_[key] : modules_.begin()->second;
  errors.add({{.id = "host.memory_corrected", .fails = false}, key.first, no_name, module, *count}, line);
  return true;
}

std::vector<Finding> KernelReader::corrected_memory(const std::vector<std::string>& files) const {
  std::vector<Finding> findings;
  for (const auto& [module, errors] : modules_) append(findings, errors.findings(names_, files));
  return findings;
}

void KernelReader::read_driver(std::string_view message, const Line& line) {
  if (skip(message, "Xid (")) {
    const auto [address, rest] = split_xid(message);
    // "1" may be the start of 13, which programs cause, so it blames nobody.
    if (line.lacks_end && std::ranges::all_of(rest, is_digit)) return ledger_.add({{"xid.other"}}, line);
    const std::optional<int> number = leading_integer(rest);
    after_xid_79_ = number == 79;
    const std::string id = number ? "xid." + std::to_string(*number) : "xid.other";
    ledger_.add({.fault = {id}, .origin = host_of(line), .part = address}, line);
  } else if (contains(message, "fallen off the bus")) {
    const std::string_view address = before(last_pci_address(message), ".");
    ledger_.add({{"xid.79"}, host_of(line), no_name, address, after_xid_79_ ? 0 : 1}, line);
    after_xid_79_ = false;
  }
}

void KernelReader::read_switch(std::string_view message, const Line& line) {
  const auto [address, rest] = split_xid(message);
  const std::optional<int> number = leading_integer(rest);
  const std::string_view detail = after(rest, ", ");
  const int count = begins(detail, "Severity") || begins(detail, "Data") ? 0 : 1;
  const std::string id = number ? "sxid." + std::to_string(*number) : "xid.other";
  ledger_.add({{id}, host_of(line), no_name, address, count}, line);
}

bool KernelReader::read_pcie(const Line& line) {
  const auto id_for = [](bool corrected, bool nonfatal) {
    if (corrected) return "pcie.aer_corrected";
    return nonfatal ? "pcie.aer_nonfatal" : "pcie.aer_uncorrected";
  };
  // Where firmware handles errors first, the kernel prints its record instead.
  if (const std::string_view record = after(line.text, "[Hardware Error]"); !record.empty()) {
    if (contains(record, "event severity")) {
      firmware_pcie_error_ = id_for(contains(record, "severity: corrected"), contains(record, "severity: recoverable"));
      firmware_error_grave_ = contains(record, "severity: fatal") || contains(record, "severity: recoverable");
    }
    if (contains(record, "section_type: PCIe")) {
      ledger_.add({{firmware_pcie_error_}, host_of(line)}, line);
    } else if (firmware_error_grave_ && contains(record, "section_type: ")) {
      ledger_.add({{"host.machine_check"}, host_of(line)}, line);
    }
    return true;
  }
  // One error prints "AER: Corrected error received: DEVICE", and then "DEVICE: PCIe Bus Error: severity=Corrected".
  std::string_view severity = after(line.text, "severity=");
  const bool announces = severity.empty();
  if (announces) {
    severity = after(line.text, "AER: ");
    skip(severity, "Multiple ");
    if (!contains(severity, "received")) return false;
  }
  if (!begins(severity, "Correct") && !begins(severity, "Uncorrect")) return false;
  const std::string_view id = id_for(begins(severity, "Correct"), contains(severity, "(Non-Fatal)"));
  const int count = !announces && announced_pcie_error_ == id ? 0 : 1;
  announced_pcie_error_ = announces ? id : "";
  ledger_.add({{id}, host_of(line), no_name, last_pci_address(line.text), count}, line);
  return true;
}

bool KernelReader::read_link(const Line& line) {
  const std::size_t at = line.text.rfind("Link ");
  if (at == npos || (at > 0 && !is_blank(line.text[at - 1]))) return false;
  const auto is_here = [&](std::string_view phrase) { return line.text.substr(at).starts_with(phrase); };
  const bool up = std::ranges::any_of(link_up_phrases, is_here);
  if (!up && std::ranges::none_of(link_down_phrases, is_here)) return false;
  const std::string_view device = line.text.substr(0, at);
  if (contains(device, "pciehp")) return false;  // a hot-plug slot

  // The PCI address outlasts the renaming of an interface at boot. Without one, the port is the last word with a colon.
  std::string_view port = last_pci_address(device);
  const bool has_address = !port.empty();
  if (!has_address) {
    if (!has_kernel_stamp(line)) return false;
    const std::string_view named = before(before(device, ": Port"), " NIC");
    port =
        last_word(named.substr(0, named.size() - trailing(named, [](char c) { return c == ':' || c == ' '; }).size()));
  }
  std::pair key(host_of(line), std::string(port.substr(0, 32)));
  if (up) {
    if (links_up_.size() < most_links) links_up_.insert(std::move(key));
  } else if (links_up_.erase(key) > 0) {
    ledger_.add({{"net.link_down"}, key.first, no_name, port}, line);
  }
  return true;
}

}  // namespace gpuaccept::logs
