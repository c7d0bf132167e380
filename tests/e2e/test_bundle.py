"""The relocatable bundle, in a root folder that has no MPI, no HDF5 and no toolkit."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
from conftest import PROGRAM, ROOT
from launching import needs_cuda_build

pytestmark = needs_cuda_build
SHELL_TOOLS = "bash env readlink dirname tr sort grep head date mkdir timeout getconf".split()
PYTORCH_LIBRARIES = "opt/venv/lib/python3.11/site-packages/nvidia/cu13/lib"


def libraries_of(program):
    return re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", program], text=True))


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    has_open_mpi_4 = any("libopen-rte" in library for library in libraries_of(PROGRAM))
    if not has_open_mpi_4 or not all(map(shutil.which, ("patchelf", "xz", "orterun"))):
        pytest.skip("packing needs patchelf, xz and Open MPI 4")
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.xz"
    # The weakest compression is the quickest, and bounds the size of the real archive.
    subprocess.run([ROOT / "cmake/bundle/pack", PROGRAM, path], check=True, env=os.environ | {"XZ_OPT": "-0"})
    return path


@pytest.fixture(scope="module")
def bare_root(archive):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "--net", "true"]).returncode != 0:
        pytest.skip("a chroot needs root")
    root = archive.with_name("root")
    for folder in ("proc", "sys", "dev", "tmp", "etc", "usr/bin", "any where", PYTORCH_LIBRARIES):
        (root / folder).mkdir(parents=True)
    for tool in map(shutil.which, SHELL_TOOLS):
        shutil.copy(tool, root / "usr/bin")
        for library in libraries_of(tool):
            (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(library, root / library[1:])
    for library in libraries_of(PROGRAM):
        if re.search(r"/lib(m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so", library):
            shutil.copy(library, root / library[1:])
    (root / "etc/passwd").write_text("root:x:0:0::/tmp:/usr/bin/bash\n")
    subprocess.run(["tar", "-C", root / "any where", "-xf", archive], check=True)
    return root


def in_chroot(root, command, with_nvidia=True):
    """NVIDIA's libraries appear where a PyTorch installation has them. The only network is a new loopback."""
    nvidia = {Path(path).parent for path in libraries_of(PROGRAM) if re.search("/lib(cud|cublas|nccl|nvrtc)", path)}
    if len(nvidia) != 1:
        pytest.skip("NVIDIA's libraries are not in one folder here")
    mounts = [f"mount --rbind /{name} {name}" for name in ("proc", "sys", "dev")]
    if with_nvidia:
        mounts.append(f"mount --bind {nvidia.pop()} {PYTORCH_LIBRARIES}")
    inside = f'cd /tmp; bundle="/any where/gpuaccept"; {command}'
    script = " && ".join([*mounts, "ip link set lo up", 'exec chroot . /usr/bin/env -i PATH=/usr/bin bash -c "$0"'])
    unshared = ["unshare", "--mount", "--net", "sh", "-c", script, inside]
    return subprocess.run(unshared, cwd=root, capture_output=True, text=True, timeout=200)


def test_the_archive_is_small_and_holds_nothing_of_nvidias(archive):
    assert archive.stat().st_size < 40 << 20
    names = subprocess.check_output(["tar", "-tf", archive], text=True)
    assert "libmpi.so" in names and not re.search("lib(cud|cublas|nccl|nvrtc)", names)
    assert {f"gpuaccept/benchmark/{name}.py" for name in ("compare", "torch_models", "torch_steps")} < set(
        names.split()
    )


@pytest.mark.parametrize("glibc", ["the host's", "its own"])
def test_it_runs_two_ranks_with_the_libraries_of_a_pytorch(bare_root, glibc):
    old_host = "getconf() { echo glibc 2.17; }; export -f getconf; " if glibc == "its own" else ""
    run = '"$bundle/bin/gpuaccept" --device cpu --active-iterations 3 --output r.h5 --overwrite'
    done = in_chroot(bare_root, f'{old_host}"$bundle/bin/mpirun" --oversubscribe -np 2 {run}')
    assert done.returncode == 4, done.stderr
    with h5py.File(bare_root / "tmp/r.h5") as file:
        assert file["training/resnet50-2/loss"].shape == (3, 2, 3)
        assert ("ld-linux" in file.attrs["command_line"]) == (glibc == "its own")


def test_a_missing_library_is_named(bare_root):
    done = in_chroot(bare_root, '"$bundle/bin/gpuaccept" --version', with_nvidia=False)
    assert done.returncode == 1 and re.search(r"lib\S+ was not found.*NVIDIA_LIBRARY_PATH", done.stderr)


def test_check_host_goes_on_past_failures_and_leaves_one_log(bare_root):
    done = in_chroot(bare_root, '"$bundle/check-host" out')
    assert done.returncode == 1
    assert re.findall(r"^(FAILED|skipped|ok) ", done.stdout, re.MULTILINE) == ["FAILED"] * 4 + ["skipped"] * 3
    [log] = (bare_root / "tmp/out").iterdir()
    assert log.read_text().count("has no usable GPU") == 4


def test_check_host_outlives_a_step_that_hangs(tmp_path):
    shutil.copy(ROOT / "cmake/bundle/check-host", tmp_path)
    (tmp_path / "bin").mkdir()
    stand_ins = {"gpuaccept": '[ "$1" != selftest ] || exec sleep 100', "compute-sanitizer": "echo 0 errors"}
    for name, line in stand_ins.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    variables = {
        "CHECK_HOST_SECONDS": "20",
        "CUDA_VISIBLE_DEVICES": "0",
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
    }
    done = subprocess.run(["./check-host"], cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert re.findall(r"^(FAILED|skipped|ok) ", done.stdout, re.MULTILINE) == ["FAILED"] + ["ok"] * 6
    assert "selftest (out of time)" in done.stdout and done.returncode == 1
