import os
import platform
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import tensorflow as tf
from helpers import ROOT

from zoo.system import hardware

GB = 10**9
LIMITS = {
    "a container": ("0::/", {"cpu.max": "250000 100000", "memory.max": 4 * GB}),
    "systemd's slice": (
        "0::/user.slice/job.scope",
        {
            "user.slice/cpu.max": "300000 100000",
            "user.slice/memory.high": 4 * GB,
            "user.slice/job.scope/cpu.max": "max 100000",
            "user.slice/job.scope/memory.max": "max",
        },
    ),
    "Slurm on version 1": (
        "5:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/\n0::/",
        {
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/slurm/job_7/memory.limit_in_bytes": 4 * GB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 8 * GB,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/job_7/cpu.cfs_quota_us": 300000,
            "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
        },
    ),
    "Docker on version 1, which mounts its group as the root": (
        "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        {"memory/memory.limit_in_bytes": 4 * GB, "cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 50000},
    ),
}


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(128), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=500 * GB, available=400 * GB))
    monkeypatch.setattr(hardware, "_MEMBERSHIPS", Path("memberships"))
    monkeypatch.setattr(hardware, "_CGROUPS", Path("cgroup"))


@pytest.mark.usefixtures("large_host")
@pytest.mark.parametrize("case", LIMITS)
def test_the_tightest_limit_of_any_enclosing_cgroup_counts(case):
    assert (hardware.cores(), hardware.memory()) == (64, 500 * GB)
    memberships, limits = LIMITS[case]
    Path("memberships").write_text(memberships)
    for name, value in limits.items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(f"{value}\n")
    assert (hardware.cores(), hardware.memory()) == (3, 4 * GB)
    assert hardware.free_memory() < 4 * GB


@pytest.mark.parametrize(
    ("visible", "usable", "expected"),
    [("", 2, ["0", "1"]), ("3, GPU-8f2", 2, ["3", "GPU-8f2"]), ("2,-1,0", 1, ["2"]), ("0", 0, [])],
)
def test_gpus_are_those_that_tensorflow_can_use_by_the_names_that_the_user_gave(visible, usable, expected, monkeypatch):
    monkeypatch.setattr(hardware, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind] * usable)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.gpus() == expected


def test_once_tensorflow_has_started_the_environment_no_longer_decides_on_onednn(monkeypatch):
    started_with = hardware.has_onednn()
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0" if started_with else "1")
    assert hardware.has_onednn() == started_with


@pytest.mark.slow
@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="these kernels are for x86")
@pytest.mark.parametrize("chosen", [{}, {"TF_ENABLE_ONEDNN_OPTS": "0"}])
def test_with_keras_imported_first_onednn_is_as_tensorflow_announces_it(chosen):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")} | chosen
    script = "import keras; from zoo.system import hardware; print(hardware.has_onednn())"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == str("oneDNN custom operations are on" in done.stderr)
