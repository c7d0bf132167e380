"""The relocatable bundle, on hosts that have no MPI and no toolkit, or the wrong ones."""

import functools
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import h5py
import pytest
from conftest import BACK_ENDS, FIXTURES, PROGRAM, ROOT
from launching import BRIEF, EMULATED, LOCAL_MPI, NVML, needs_cuda_build, needs_nvml
from slurm_cluster import needs_ssh_hosts, running_cluster

pytestmark = needs_cuda_build
SHELL_TOOLS = "bash env readlink dirname sort grep head tail tee cat ls date mkdir timeout getconf tar gzip".split()
PYTORCH_LIBRARIES = "opt/venv/lib/python3.11/site-packages/nvidia/cu13/lib"

MEASURING_STEPS = "quick-plan check-node checked llama llama-fp8 gemm resnet50 transformer checked-long".split()
STEPS = ["inventory", "selftest", "burn", *MEASURING_STEPS, "rehearsal", "hang", "memcheck", "racecheck", "synccheck"]


@functools.cache
def libraries_of(program):
    return re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))


def nvidia_folder():
    folders = {Path(path).parent for path in libraries_of(BACK_ENDS) if re.search("/lib(cud|cublas|nccl|nvrtc)", path)}
    if len(folders) != 1:
        pytest.skip("NVIDIA's libraries are not in one folder here")
    return folders.pop()


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


def results_in(table):
    return dict(re.findall(r"^(\S+) +(ok|FAILED|incomplete|skipped|omitted) ", table, re.MULTILINE))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    has_open_mpi_4 = any("libopen-rte" in library for library in libraries_of(BACK_ENDS))
    if not has_open_mpi_4 or not all(map(shutil.which, ("patchelf", "xz", "orterun"))):
        pytest.skip("packing needs patchelf, xz and Open MPI 4")
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.xz"
    # Weak compression is quick, and bounds the size of the real archive.
    subprocess.run([ROOT / "cmake/bundle/pack", PROGRAM, path], check=True, env=os.environ | {"XZ_OPT": "-3"})
    return path


@pytest.fixture(scope="module")
def unpacked(archive):
    subprocess.run(["tar", "-C", archive.parent, "-xf", archive], check=True)
    return archive.with_name("gpuaccept")


def linked_copy(unpacked, folder):
    """Its files are hard links, so a test must unlink one before it writes there."""
    return shutil.copytree(unpacked, folder / "gpuaccept", symlinks=True, copy_function=os.link)


@pytest.fixture(scope="module")
def bare_root(unpacked):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "--net", "true"]).returncode != 0:
        pytest.skip("a chroot needs root")
    root = unpacked.with_name("root")
    for folder in ("proc", "sys", "dev", "tmp", "etc", "usr/bin", "any where", "hidden", PYTORCH_LIBRARIES):
        (root / folder).mkdir(parents=True)
    for tool in map(shutil.which, SHELL_TOOLS):
        shutil.copy(tool, root / "usr/bin")
        for library in libraries_of(tool):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    for library in libraries_of(BACK_ENDS):
        if re.search(r"/lib(m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so", library):
            shutil.copy(library, root / library[1:])
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/usr/bin/bash\n")
    linked_copy(unpacked, root / "any where")
    return root


def in_chroot(root, command, nvidia_at=PYTORCH_LIBRARIES):
    """NVIDIA's libraries appear by default where PyTorch's wheels put them. The only network is a new loopback."""
    mounts = [f"mount --rbind /{name} {name}" for name in ("proc", "sys", "dev")]
    mounts.append(f"mount --bind {nvidia_folder()} {nvidia_at}")
    inside = f'cd /tmp; bundle="/any where/gpuaccept"; {command}'
    steps = " && ".join([*mounts, "ip link set lo up", 'exec chroot . /usr/bin/env -i PATH=/usr/bin bash -c "$0"'])
    unshared = ["unshare", "--mount", "--net", "sh", "-c", steps, inside]
    return subprocess.run(unshared, cwd=root, capture_output=True, text=True, timeout=200)


class Host:
    """The unpacked bundle, beside a Python environment in which NVIDIA's libraries lie as PyTorch's wheels put them."""

    def __init__(self, folder, unpacked):
        self.folder, self.bundle = folder, linked_copy(unpacked, folder)
        self.wheels = folder / "venv/lib/python3.11/site-packages/nvidia"
        for wheel, patterns in {"cu13": "cudart cublas nvrtc", "cudnn": "cudnn", "nccl": "nccl"}.items():
            self.install(self.wheels / wheel / "lib", *patterns.split())
        script(folder / "tools/nvidia-smi", 'if [[ $1 == -L ]]; then echo "GPU 0: H100"; else echo "asked $*"; fi')
        chosen = ("LD_LIBRARY_PATH", "NVIDIA_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
        self.variables = {name: value for name, value in os.environ.items() if name not in chosen} | LOCAL_MPI
        self.variables |= {
            "PATH": f"{folder}/tools:/usr/bin:/bin",
            "PYTHONPATH": self.wheels.parent,
            "CUDA_HOME": folder / "no-toolkit",
            "CONDA_PREFIX": folder / "conda",
        }

    @staticmethod
    def install(folder, *names):
        """cuDNN's small first file is a copy, so that --version shows which folder it came from."""
        folder.mkdir(parents=True, exist_ok=True)
        for library in (path for name in names for path in nvidia_folder().glob(f"lib{name}*.so.*")):
            if library.name == "libcudnn.so.9":
                shutil.copy(library, folder)
            else:
                (folder / library.name).symlink_to(library)
        return folder

    def use_doubles(self):
        (self.bundle / "libexec/gpuaccept").unlink()
        program = shutil.copy(EMULATED, self.bundle / "libexec/gpuaccept")
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", program], check=True)
        self.variables["LD_LIBRARY_PATH"] = NVML

    def run(self, program, *words, **variables):
        command = [str(word) for word in (self.bundle / program, *words)]
        environment = {name: str(value) for name, value in (self.variables | variables).items()}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600)

    def on_two_ranks(self, *words, **variables):
        launcher = ("bin/mpirun", "--oversubscribe", "--bind-to", "none", "-np", 2)
        return self.run(*launcher, self.bundle / "bin/gpuaccept", *words, **variables)


@pytest.fixture
def host(tmp_path, unpacked):
    return Host(tmp_path, unpacked)


def test_the_archive_is_small_and_holds_nothing_of_nvidias(archive, unpacked):
    assert archive.stat().st_size < 40 << 20
    # With any other filter, buildah's ADD copies the archive and does not unpack it.
    blocks = subprocess.check_output(["xz", "--robot", "--list", "-vv", archive], text=True)
    assert set(re.findall(r"--(\w+)", blocks)) == {"lzma2"}
    names = {str(path.relative_to(unpacked)) for path in unpacked.rglob("*")}
    assert "lib/libmpi.so.40" in names and not re.search("lib(cud|cublas|nccl|nvrtc)", " ".join(names))
    assert {f"benchmark/{name}.py" for name in ("compare", "torch_models", "torch_steps")} < names
    assert not shutil.which("dpkg") or {"share/licenses/libopenmpi3", "share/licenses/zlib1g"} < names


@pytest.mark.parametrize("glibc", ["the host's", "its own"])
def test_it_runs_two_ranks_with_the_libraries_of_a_pytorch(bare_root, glibc):
    old_host = "getconf() { echo glibc 2.17; }; export -f getconf; " if glibc == "its own" else ""
    run = '"$bundle/bin/gpuaccept" --device cpu --active-iterations 3 --output r.h5 --overwrite'
    done = in_chroot(bare_root, f'{old_host}"$bundle/bin/mpirun" --oversubscribe -np 2 {run}')
    assert done.returncode == 4, done.stderr
    with h5py.File(bare_root / "tmp/r.h5") as file:
        assert file["training/resnet50-2/loss"].shape == (3, 2, 3)
        assert ("ld-linux" in file.attrs["command_line"]) == (glibc == "its own")


def test_without_nvidias_libraries_it_reads_files_and_names_what_a_test_lacks(bare_root):
    shutil.copy(FIXTURES / "schema-1.h5", bare_root / "tmp")
    done = in_chroot(bare_root, '"$bundle/bin/gpuaccept" judge schema-1.h5 --exit-zero', nvidia_at="hidden")
    assert (done.returncode, done.stderr) == (0, "") and "Verdict: " in done.stdout
    done = in_chroot(bare_root, '"$bundle/bin/gpuaccept" --version', nvidia_at="hidden")
    assert done.returncode == 1 and re.search(r"lib(cu|nv|nccl)\S+: cannot open.*LD_LIBRARY_PATH", done.stderr)


def test_the_library_that_is_named_is_the_one_that_the_fullest_installation_lacks(bare_root):
    (bare_root / "partial/lib").mkdir(parents=True)
    for library in nvidia_folder().glob("lib[cn][uv]*.so.*"):
        (bare_root / "partial/lib" / library.name).symlink_to(f"/hidden/{library.name}")
    done = in_chroot(bare_root, 'CONDA_PREFIX=/partial "$bundle/bin/gpuaccept" selftest', nvidia_at="hidden")
    assert done.returncode == 1 and "libnccl.so.2: cannot open" in done.stderr


def test_an_acceptance_on_cpus_uses_the_bundles_mpi_whatever_the_host_has(host):
    other_mpi = host.install(host.folder / "conda/lib", "cudart", "cublas", "nvrtc", "cudnn", "nccl")
    for name in ("libmpi.so.40", "libopen-rte.so.40", "libopen-pal.so.40"):
        (other_mpi / name).write_text("The loader stops at this file, if it ever takes it.")
    assert str(other_mpi / "libcudnn.so.9") in host.run("bin/gpuaccept", "--version").stdout
    done = host.on_two_ranks("accept", "--device", "cpu", *BRIEF, LD_LIBRARY_PATH=other_mpi)
    assert done.returncode == 4 and re.search(r"^completion +pass", done.stdout, re.MULTILINE), done.stderr
    assert "Verdict: INCOMPLETE" in done.stdout, "CPUs never pass"


@needs_nvml
def test_an_acceptance_on_the_doubles_reaches_its_verdict(host):
    host.use_doubles()
    (host.folder / "plan.toml").write_text('fabric = { max_bytes = "4K" }\ntest = [{ model = "lstm", size = "tiny" }]')
    done = host.on_two_ranks("accept", "--plan", "plan.toml", *BRIEF)
    assert done.returncode == 4 and "Verdict: INCOMPLETE" in done.stdout, done.stderr  # tiny models never pass
    for check in ("gpu_present", "completion", "integrity"):
        assert re.search(rf"^{check} +pass", done.stdout, re.MULTILINE), done.stdout


def test_libraries_come_from_the_users_folders_or_else_from_one_whole_installation(host):
    def cudnn(**variables):
        return Path(re.search(r"(/\S+)/libcudnn\.so", host.run("bin/gpuaccept", "--version", **variables).stdout)[1])

    host.install(host.folder / "conda/lib", "cudnn")
    assert cudnn() == host.wheels / "cudnn/lib"
    toolkit = host.install(host.folder / "cuda/lib64", "cudart", "cublas", "nvrtc", "cudnn", "nccl")
    host.variables["CUDA_HOME"] = toolkit.parent
    first, second = (host.install(host.folder / name, "cudnn") for name in ("first", "second"))
    assert cudnn() == toolkit
    assert cudnn(NVIDIA_LIBRARY_PATH=first) == cudnn(NVIDIA_LIBRARY_PATH=first, LD_LIBRARY_PATH=second) == first
    assert cudnn(LD_LIBRARY_PATH=f"{second}:{toolkit}") == second


def test_an_nccl_for_another_cuda_is_refused_by_name(host):
    other = host.folder / "other/libnccl.so.2"
    other.parent.mkdir()
    other.write_bytes(re.sub(rb"\+cuda1\d\.", b"+cuda11.", (nvidia_folder() / other.name).read_bytes(), count=1))
    done = host.run("bin/gpuaccept", "selftest", NVIDIA_LIBRARY_PATH=other.parent)
    other.unlink()  # it is large
    assert done.returncode == 2 and f"{other} was built for CUDA 11" in done.stderr


def test_check_host_without_a_gpu_goes_on_past_failures_and_shows_nothing_as_ok(bare_root):
    done = in_chroot(bare_root, '"$bundle/check-host" out')
    results = results_in(done.stdout)
    assert done.returncode == 1 and set(results) == set(STEPS) and "ok" not in results.values(), done.stdout
    assert results["memcheck"] == "skipped" and "has no usable GPU" in (bare_root / "tmp/out/gemm.log").read_text()


@needs_nvml
def test_check_host_on_the_doubles_leaves_one_table_and_one_archive(host):
    host.use_doubles()
    script(
        host.wheels / "cu13/bin/compute-sanitizer",
        """case $2 in
        memcheck) echo "========= ERROR SUMMARY: 0 errors" ;;
        racecheck) echo "========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)"; exit 9 ;;
        synccheck) ;;  # as if it had never started the program
        esac""",
    )
    # A T4 has only two precisions to test. Tiny models load no GPU, so their verdict is INCOMPLETE.
    # The little memory keeps the quick plan's messages small.
    machine = {"FAKE_GPUS": 1, "FAKE_GPU_CAPABILITY": 75, "FAKE_GPU_MIB": 128, "CHECK_HOST_SECONDS": 1200}
    done = host.run("check-host", "out", "--size", "tiny", *BRIEF, "--repeats", 1, "--gemm-duration=0.1", **machine)
    expected = dict.fromkeys(STEPS, "ok") | dict.fromkeys(MEASURING_STEPS, "incomplete") | {"llama-fp8": "omitted"}
    assert results_in(done.stdout) == expected | {"racecheck": "FAILED", "synccheck": "FAILED"}, done.stdout
    assert done.returncode == 1 and "2 hazards" in done.stdout

    with tarfile.open(host.folder / "out.tar.gz") as packed:
        files = {Path(file.name).name: packed.extractfile(file).read() for file in packed if file.isfile()}
    assert files["summary.txt"].decode() in done.stdout and {f"{step}.log" for step in STEPS} < set(files)
    assert b"asked -q -x" in files["nvidia-smi-q-x.txt"] and b"/proc/sys/kernel/osrelease:" in files["sysfs.txt"]
    assert b"--no-guard-bytes" in files["memcheck.log"] and files["quick-plan.h5"].startswith(b"\x89HDF")
    # These are the lines by which the same steps would be ok on a real GPU.
    assert b"\nintegrity,,pass," in files["check-node.log"]
    for step in set(MEASURING_STEPS) - {"llama-fp8", "check-node"}:
        assert re.search(rb"^completion,[^,]*,pass,", files[f"{step}.log"], re.MULTILINE), step
    assert sum(name.startswith("rehearsal.nccl.") for name in files) == 2


def test_check_host_outlives_a_step_that_hangs_and_keeps_to_its_time(host):
    script(host.bundle / "bin/mpirun", "exit 4")
    script(host.wheels / "cu13/bin/compute-sanitizer", "exec sleep 100")
    script(
        host.bundle / "bin/gpuaccept",
        '[[ $1 != selftest ]] || exec sleep 100; [[ $* == *lstm* ]] || echo "completion,,pass,1"',
    )
    done = host.run("check-host", "out", CHECK_HOST_SECONDS=16)
    results = results_in(done.stdout)
    assert re.search(r"^selftest +FAILED .* out of time", done.stdout, re.MULTILINE) and done.returncode == 1
    assert (results["resnet50"], results["quick-plan"]) == ("ok", "ok")
    assert (results["gemm"], results["rehearsal"]) == ("FAILED", "incomplete"), "the right exit code is not enough"
    assert done.stdout.count("out of time") == 4 and (host.folder / "out.tar.gz").exists()
    assert host.run("check-host", "out").returncode == 2


def with_two_gpus_and_stand_ins(host, program):
    """The launcher starts one rank. `program` is shell, and comes before an answer that is right for most steps."""
    script(host.folder / "tools/nvidia-smi", 'echo "GPU 0: H100"; echo "GPU 1: H100"')
    script(host.bundle / "bin/mpirun", 'exec "${@:4}"')
    script(host.bundle / "bin/gpuaccept", f'{program}\necho "completion,,pass,1"; echo "integrity,,pass,1"')


def test_check_host_trains_the_layers_that_fit_and_times_nccls_limits_on_several_gpus(host):
    with_two_gpus_and_stand_ins(
        host,
        f"""[[ $* != *llama* || $* == *--layers* ]] || FAKE_GPU_MIB=81000 exec {EMULATED} "$@"
        [[ $1 != benchmark ]] || echo "Step   $* ms" """,
    )
    done = host.run("check-host", "out")
    results = results_in(done.stdout)
    assert [results[step] for step in MEASURING_STEPS] == ["ok"] * len(MEASURING_STEPS), done.stdout
    for step in ("llama", "llama-fp8"):
        log = (host.folder / f"out/{step}.log").read_text()
        fits = re.search(r"--layers (\d+).* would fit", log)[1]
        assert re.search(rf"^\$ .* --layers {fits}$", log, re.MULTILINE) and ("--precision fp8" in log) == (
            step != "llama"
        )
    assert "--gemm-duration 60" in (host.folder / "out/gemm.log").read_text()
    for sms in (0, 8, 16):
        assert re.search(rf"^nccl-sms-{sms} +ok .* Step .*--nccl-sms {sms} ", done.stdout, re.MULTILINE)


def test_check_host_omits_the_extra_steps_that_find_no_time(host):
    with_two_gpus_and_stand_ins(host, "")
    script(host.folder / "tools/nvidia-smi", 'sleep 2; echo "GPU 0: H100"; echo "GPU 1: H100"')
    results = results_in(host.run("check-host", "out", CHECK_HOST_SECONDS=1).stdout)
    assert (results["gemm"], results["nccl-sms-8"], results["resnet50"]) == ("skipped", "omitted", "omitted")


def test_check_hosts_own_time_limits_keep_it_under_9_minutes():
    allowed = int(re.search(r"^usual_seconds=(\d+)", (ROOT / "cmake/bundle/check-host").read_text(), re.MULTILINE)[1])
    ending_a_step, exporting_its_checks = 5, 5
    assert allowed + ending_a_step + exporting_its_checks < 9 * 60


@needs_ssh_hosts
def test_launch_copies_the_bundle_to_hosts_that_lack_it(unpacked):
    with running_cluster(2, with_slurm=False) as cluster:
        folder = Path(cluster.state) / "own"  # the hosts cannot see into it
        program = shutil.copytree(unpacked, folder / "gpuaccept", symlinks=True) / "bin/gpuaccept"
        words = ("launch", "--hosts", "n1:2,n2", "run", "--device", "cpu", *BRIEF, "--output", "r.h5")
        code = cluster.start(folder, program, *words, NVIDIA_LIBRARY_PATH=nvidia_folder()).wait(240)
        log = (folder / "log").read_text()
        assert code in (3, 4) and "copying the bundle" in log, log
        with h5py.File(folder / "r.h5") as file:
            assert file.attrs["complete"] == 1 and file["ranks/host"].asstr()[...].tolist() == ["n1", "n1", "n2"], log
            assert file.attrs["command_line"].startswith("/var/tmp/gpuaccept-")
        assert cluster.run(folder, "ssh", "-F", f"{cluster.state}/ssh_config", "n2", "ls", "/var/tmp").stdout == ""
