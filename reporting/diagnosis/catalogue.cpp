#include <algorithm>

#include <fmt/format.h>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/text.hpp"

// What each finding means, and what to do about it. docs/troubleshooting.md lists the same ids.

namespace gpuaccept {
namespace {

using namespace counts_under;

struct CatalogueEntry {
  std::string_view id;
  std::string_view check;
  std::string_view cause;
  std::string_view advice;
};

constexpr CatalogueEntry catalogue[] = {
    {"nccl.connect_timeout", communication,
     "A TCP connection to the peer got no answer: a firewall drops it, or NCCL chose an interface that does not reach "
     "it.",
     "Ping the peer's address from the reporter. Set NCCL_SOCKET_IFNAME to an interface that all hosts share, and let "
     "the hosts reach each other on every port in net.ipv4.ip_local_port_range, since NCCL has no fixed port."},
    {"nccl.connect_refused", communication,
     "Nothing listened at the peer's address: its process had died, a firewall rejects the port, or the address is of "
     "an interface that every host has, such as docker0.",
     "Look for an earlier error in the peer's own log. Then set NCCL_SOCKET_IFNAME to the cluster's interface, and "
     "check the firewall for the ports in net.ipv4.ip_local_port_range."},
    {"nccl.no_route", communication,
     "The reporter has no route to the peer's address, the peer is down, or a firewall rejects the connection.",
     "Run 'ip route get ADDRESS' and ping on the reporter. Check the peer's link and firewall, and set "
     "NCCL_SOCKET_IFNAME to an interface on a network that all hosts share."},
    {"nccl.connect_failed", communication, "A TCP connection between two ranks could not be made.",
     "Check that the peer's process was alive and that its address can be reached from the reporter, and set "
     "NCCL_SOCKET_IFNAME to an interface that all hosts share."},
    {"nccl.no_interface", communication, "NCCL found no network interface to start over.",
     "Compare NCCL_SOCKET_IFNAME with 'ip -br addr' on that host: the interface must exist, be up and have an "
     "address."},
    {"nccl.ib_completion_error", communication,
     "An RDMA transfer failed. Status 12 means that the peer stopped answering: its process died, or an adapter, cable "
     "or switch between the two ends is bad. Status 4 is a local fault, often of PCIe ACS or the IOMMU.",
     "Read the peer's own log and kernel log first. Then check ibstat and the ports' error counters at both ends, and "
     "run ib_write_bw between them; on RoCE also check the GID, the MTU and flow control. A larger NCCL_IB_TIMEOUT "
     "only hides a bad link."},
    {"nccl.ib_adapter", communication, "An RDMA adapter refused a request or reported a fatal event.",
     "Check ibstat and the kernel log of that host. On RoCE, check that NCCL_IB_GID_INDEX is unset or names a valid "
     "entry of show_gids; if GPU memory could not be registered, reload nvidia-peermem."},
    {"nccl.memlock", communication,
     "The adapter could not pin memory, most often because the limit on locked memory is too low.",
     "Make 'ulimit -l' print unlimited inside the job: set memlock in /etc/security/limits.conf, LimitMEMLOCK=infinity "
     "for slurmd and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf, or give Docker --ulimit memlock=-1."},
    {"nccl.shm", communication, "NCCL could not get a segment of /dev/shm, which is too small, full or not shared.",
     "Check 'df /dev/shm' inside the job. Give Docker --shm-size=1g or more, or --ipc=host; in Kubernetes, mount an "
     "emptyDir with medium Memory there."},
    {"nccl.duplicate_gpu", communication, "Two ranks chose the same GPU. The launch is wrong, not the hardware.",
     "Start one rank per GPU and let each choose by its local rank. With Slurm, use --gpus-per-node with an equal "
     "--ntasks-per-node, and check CUDA_VISIBLE_DEVICES."},
    {"nccl.nvls", communication,
     "NVLink SHARP (NVLS) could not be set up, most often because Fabric Manager was restarted without a GPU reset.",
     "Stop nvidia-fabricmanager, reset the GPUs and start it again, or reboot the host. NCCL_NVLS_ENABLE=0 confirms "
     "the cause, but costs bandwidth and is no repair."},
    {"nccl.init_hang", communication,
     "Ranks began to start NCCL and never finished, with no error. Where no host is named, they waited for a rank that "
     "is not in these logs.",
     "Check that every rank was launched, with the same NCCL version and NCCL_* variables, and read the kernel log of "
     "the hosts named. Rerun with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,NET, and check that the 'Bootstrap' lines "
     "all show one network."},
    {"nccl.peer_closed", communication, "A rank's peer went away. The reporters are victims.",
     "Read the log and the kernel log of the peer, where a process crashed or was killed, perhaps for lack of memory."},
    {"nccl.timeout", communication,
     "A collective did not finish in time. The ranks that say so were waiting, and are seldom at fault.",
     "Look for the rank that did not report it, and for Xids and lost links in the kernel logs. Rerun with "
     "NCCL_DEBUG=INFO and give every rank's log."},
    {"nccl.error", communication, "NCCL reported an error that is not in this program's catalogue.",
     "Read the quoted line and those before it. Rerun with NCCL_DEBUG=INFO and give every rank's log, with the hosts' "
     "kernel logs."},
    {"nccl.warning", communication, "NCCL printed a warning that is not in this program's catalogue, and carried on.",
     "Read the quoted line, and check that NCCL did not do without an adapter or a plugin that you expect it to use."},
    {"nccl.socket_fallback", transport,
     "Data between hosts went over TCP sockets, not RDMA. That is expected only on a cluster without RDMA adapters.",
     "Check that ibv_devinfo shows active ports inside the job (a container needs /dev/infiniband and libibverbs), and "
     "that NCCL_IB_DISABLE, NCCL_NET and NCCL_IB_HCA do not exclude them. NCCL_SOCKET_IFNAME does not turn RDMA on."},
    {"nccl.gdr_disabled", transport, "GPUDirect RDMA is off, so network traffic is copied through host memory.",
     "Load nvidia-peermem, or use the open kernel driver with DMA-BUF. Check NCCL_NET_GDR_LEVEL, and that "
     "'nvidia-smi topo -m' shows an adapter on each GPU's PCIe switch; a virtual machine may need NCCL_TOPO_FILE."},
    {"net.link_down", communication, "A network link that was up went down.",
     "Unless somebody took it down, reseat or replace its cable and transceivers, and read the counters of the switch "
     "port and of mlxlink."},
    {"cuda.out_of_memory", completion, "A GPU ran out of memory.",
     "Check with nvidia-smi that no other process holds memory on it, then lower the batch size. A process's memory is "
     "freed when it exits."},
    {"cuda.driver_mismatch", completion,
     "The NVIDIA driver is too old for this CUDA build, or its kernel module and libraries are of different versions.",
     "Compare /proc/driver/nvidia/version with nvidia-smi and with what the program needs. Reboot after a driver "
     "upgrade; else upgrade the driver, or use a build for an older CUDA."},
    {"cuda.fabric_manager", completion,
     "CUDA error 802: the host's NVSwitches are not set up, so Fabric Manager is stopped or unlike the driver.",
     "Run 'systemctl status nvidia-fabricmanager' on that host and read /var/log/fabricmanager.log. Install the "
     "version that equals the driver's, and start it."},
    {"cuda.invalid_device", completion, "A rank asked for a GPU that it cannot see.",
     "Count the GPUs with 'nvidia-smi -L' inside the job. With Slurm, use --gpus-per-node: --gpus-per-task hides the "
     "other GPUs from each task."},
    {"cuda.error", completion, "A CUDA call failed.",
     "Look for an Xid in that host's kernel log. If the error follows one GPU from program to program, run "
     "'dcgmi diag -r 3' on it."},
    {"pcie.aer_corrected", hardware_errors,
     "A PCIe link had errors that the hardware corrected. They cost bandwidth and point to a poor connection.",
     "Find the device with 'lspci -s ADDRESS'. Reseat it and its riser or cable, and replace them if the errors "
     "return."},
    {"pcie.aer_uncorrected", hardware_errors, "A PCIe link had an error that could not be corrected.",
     "Drain the host. Find the device with 'lspci -s ADDRESS', and have it, its riser and its power checked."},
    {"pcie.replays", hardware_errors, "A GPU's PCIe link had to send packets again.",
     "Rerun, and compare the count with its neighbours'. If it keeps rising, reseat the GPU and its riser or cable."},
    {"pcie.downgraded", hardware_errors, "A GPU's PCIe link fell to a lower speed or width while the GPU was working.",
     "Reseat the GPU and its riser or cable, and look for PCIe errors in the kernel log."},
    {"nvlink.crc", hardware_errors, "An NVLink, or a link to a Grace CPU, received many damaged packets.",
     "Find the link with 'nvidia-smi nvlink -e', and have the baseboard or bridge reseated or replaced."},
    {"ecc.remap_pending", hardware_errors, "A row of GPU memory went bad, and waits to be replaced by a spare one.",
     "Reset the GPU, run 'dcgmi diag -r 3', and ask for a replacement if more rows follow."},
    {"ecc.on_arrival", hardware_errors, "A GPU had a record of memory errors before the run began.",
     "Read 'nvidia-smi -q -d ECC,ROW_REMAPPER'. A new board should have none: ask the vendor for its history."},
    {"nvlink.replays", hardware_errors, "An NVLink had to send packets again.",
     "Find the link with 'nvidia-smi nvlink -e'. If its count keeps rising, have the baseboard or bridge checked."},
    {"ecc.corrected", hardware_errors, "GPU memory had errors that ECC corrected.",
     "Read 'nvidia-smi -q -d ECC,ROW_REMAPPER' and run 'dcgmi diag -r 3'. Ask for a replacement if they return."},
    {"ecc.uncorrected", hardware_errors, "GPU memory had an error that ECC could not correct.",
     "Drain the host and reset the GPU so that the row is remapped, then run 'dcgmi diag -r 3'. Ask for a replacement "
     "if the remap fails or the error returns."},
    {"nvlink.error", hardware_errors, "An NVLink failed, or had to be retrained.",
     "Read 'nvidia-smi nvlink -e' and 'nvidia-smi nvlink -s' for both ends, and reset the GPUs. If it returns, have "
     "the baseboard or bridge checked."},
    {"gpu.lost", hardware_errors, "A GPU stopped answering, did not start, or asks for a reset.",
     "Drain the host, save nvidia-bug-report.sh's output and reboot. If it returns, have the GPU's seating, power and "
     "cooling checked."},
};

/// NVIDIA's immediate action, as its catalogue of Xids names it, and what that means here.
constexpr std::string_view restart_app =
    "RESTART_APP. Rerun; if it returns on this GPU with other programs, run 'dcgmi diag -r 3'.";
constexpr std::string_view reset_gpu =
    "RESET_GPU. Drain the host, save nvidia-bug-report.sh's output and reset the GPU; if it returns, contact the "
    "vendor.";
constexpr std::string_view check_nvlink =
    "its NVLink workflow. Reset the GPUs and NVSwitches or reboot; if it returns, have both ends of the link checked.";

struct XidEntry {
  int number;
  std::string_view meaning;
  std::string_view kind;
  std::string_view action;
};

constexpr XidEntry xids[] = {
    {13, "a graphics engine exception", "application, rarely hardware", restart_app},
    {31, "a GPU memory page fault", "application, rarely hardware", restart_app},
    {43, "the GPU stopped a faulty program", "application", "IGNORE. Find the program that faulted, and rerun."},
    {45, "a clean-up after another event", "follows another event",
     "its Xid 45 workflow. Act on the Xid before it; alone, it marks a killed program."},
    {48, "a double-bit ECC error", "hardware",
     "its Xid 48 workflow. Drain the host, reset the GPU and run 'dcgmi diag -r 3'."},
    {62, "a micro-controller halted", "hardware or firmware", reset_gpu},
    {63, "a memory row or page was marked for replacement", "hardware, handled",
     "IGNORE. Reset the GPU so that the replacement takes effect, and test again."},
    {64, "a memory row or page could not be replaced", "hardware", reset_gpu},
    {74, "an NVLink error", "hardware, perhaps at the far end", check_nvlink},
    {79, "the GPU fell off the PCIe bus", "hardware",
     "RESTART_BM. Drain and reboot the host, and have the GPU's seating, power and cooling checked."},
    {92, "a high rate of single-bit ECC errors", "hardware, an early sign",
     "IGNORE. A new GPU should not show it: run 'dcgmi diag -r 3' and contact the vendor."},
    {94, "a memory error that was contained", "hardware",
     "RESTART_APP. Reset the GPU when it is free, and test again."},
    {95, "a memory error that was not contained", "hardware", reset_gpu},
    {109, "a context switch timed out", "driver or firmware", reset_gpu},
    {119, "the GPU's system processor (GSP) timed out", "driver or firmware", reset_gpu},
    {120, "the GPU's system processor (GSP) failed", "driver or firmware", reset_gpu},
    {140, "an ECC error without recovery", "hardware", reset_gpu},
    {143, "the GPU failed to initialise", "hardware", reset_gpu},
    {144, "an NVLink error", "hardware; the line says whether it was fatal", check_nvlink},
    {145, "an NVLink error", "hardware; the line says whether it was fatal", check_nvlink},
    {149, "an NVLink error", "hardware; the line says whether it was fatal", check_nvlink},
    {150, "an NVLink error", "hardware; the line says whether it was fatal", check_nvlink},
    {154, "the driver asks for a recovery action", "information on another Xid",
     "the one that the line names. The Xid before it is the cause."},
};

Finding describe_xid(const std::string& id, std::string_view number) {
  Finding finding{.id = id, .check = std::string(hardware_errors)};
  const auto* entry = std::ranges::find(xids, logs::leading_integer(number).value_or(0), &XidEntry::number);
  if (entry == std::end(xids)) {
    finding.cause = "The GPU's driver reported an Xid that is not in this program's catalogue.";
    finding.advice = "Look the number up in NVIDIA's Xid catalogue, and save nvidia-bug-report.sh's output.";
  } else {
    finding.cause = fmt::format("Xid {}: {}.", number, entry->meaning);
    finding.advice = fmt::format("Class: {}. NVIDIA's action is {}", entry->kind, entry->action);
  }
  return finding;
}

Finding describe_switch_xid(const std::string& id, std::string_view number) {
  const std::string_view kind = number == "20034"   ? "fatal: an NVLink went down"
                                : number == "12028" ? "not fatal"
                                : number == "22013" ? "not fatal, and NVIDIA says that it may be ignored"
                                                    : "the line says whether it was fatal";
  return {
      .id = id,
      .check = std::string(hardware_errors),
      .cause = fmt::format("SXid {}: an NVSwitch reported an error.", number),
      .advice = fmt::format("Class: hardware, {}. Read /var/log/fabricmanager.log. After a fatal one, drain the "
                            "host and reset all its GPUs and NVSwitches, or reboot; if it returns, contact the vendor.",
                            kind)};
}

}  // namespace

Finding describe_finding(const std::string& id) {
  std::string_view number = id;
  if (logs::skip(number, "xid.")) return describe_xid(id, number);
  if (logs::skip(number, "sxid.")) return describe_switch_xid(id, number);
  const auto* entry = std::ranges::find(catalogue, id, &CatalogueEntry::id);
  if (entry == std::end(catalogue)) entry = std::ranges::find(catalogue, "nccl.error", &CatalogueEntry::id);
  return {.id = id,
          .check = std::string(entry->check),
          .cause = std::string(entry->cause),
          .advice = std::string(entry->advice)};
}

}  // namespace gpuaccept
