"""Folders that stand in for a host's proc, sys, dev and etc. The values are model-labelled, in the kernel's formats."""

GPU, AUDIO, NVSWITCH, BRIDGE, NIC = "0x030200", "0x040300", "0x068000", "0x060400", "0x020000"


class Tree:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")

    def link(self, name, target):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.symlink_to(target)

    def device(self, address, kind=GPU, driver="nvidia", vendor="0x10de", group=None, **files):
        folder = f"sys/bus/pci/devices/{address}"
        usual = {"class": kind, "vendor": vendor, "device": "0x2330", "numa_node": 0, "local_cpulist": "0-3"}
        for name, text in (usual | {"current_link_width": 16, "max_link_width": 16} | files).items():
            self.write(f"{folder}/{name}", text)
        (self.root / folder / "driver").unlink(missing_ok=True)
        if driver:
            self.link(f"{folder}/driver", f"../../drivers/{driver}")
        if group is not None:
            self.link(f"{folder}/iommu_group", f"../../../../kernel/iommu_groups/{group}")
            self.link(f"sys/kernel/iommu_groups/{group}/devices/{address}", f"../../../../bus/pci/devices/{address}")

    def port(self, adapter, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)"):
        self.write(f"sys/class/infiniband/{adapter}/ports/1/state", state)
        self.write(f"sys/class/infiniband/{adapter}/ports/1/rate", rate)

    def count(self, adapter, **counters):
        for name, value in counters.items():
            self.write(f"sys/class/infiniband/{adapter}/ports/1/counters/{name}", value)

    def boot(self, number, uptime=86400):
        self.write("proc/sys/kernel/random/boot_id", f"00000000-0000-4000-8000-{number:012}")
        self.write("proc/uptime", f"{uptime}.25 1000.00")
        self.write("dev/kmsg", "5,0,0,-;Linux version 6.8.0")

    def log(self, text):
        records = (self.root / "dev/kmsg").read_text()
        self.write("dev/kmsg", f"{records}4,{len(records.splitlines())},1000000,-;{text}")


def gpu_host(root, gpus=2):
    """Its GPUs have the NVML double's addresses."""
    tree = Tree(root)
    for number in range(gpus):
        tree.device(f"0000:{0x10 + number:x}:00.0")
        tree.write(f"proc/driver/nvidia/gpus/0000:{0x10 + number:x}:00.0/information", f"Device Minor: \t {number}")
        tree.write(f"dev/nvidia{number}")
    tree.device("0000:05:00.0", NVSWITCH, "nvidia-nvswitch")
    tree.write("proc/self/limits", "Max locked memory         unlimited            unlimited            bytes")
    tree.write("sys/class/dmi/id/sys_vendor", "Example")
    tree.port("mlx5_0")
    tree.port("mlx5_1")
    tree.port("mlx5_2", "1: DOWN")
    return tree
