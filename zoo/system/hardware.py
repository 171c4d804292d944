"""What this machine offers to this process."""

import ctypes
import functools
import math
import os
import platform
import re
import sys
from pathlib import Path, PurePosixPath

import psutil

from zoo.system import startup

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return the number of cores that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [allowed, psutil.cpu_count(logical=False) or allowed]
    for group in _list_cgroups("cpu"):
        match _read_limits(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def memory() -> int:
    """Return the bytes of memory that the machine has, or that a container, Slurm or systemd allows."""
    limits = [psutil.virtual_memory().total]
    for group in _list_cgroups("memory"):
        limits += _read_limits(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)


def free_memory() -> int:
    return min(psutil.virtual_memory().available, memory() - psutil.Process().memory_info().rss)


def gpus() -> list[str]:
    """Return the GPUs that TensorFlow can use, as CUDA_VISIBLE_DEVICES names them. Without a driver, it is instant."""
    if not _has_cuda_driver():
        return []
    startup.load()
    import tensorflow as tf

    count = len(tf.config.list_physical_devices("GPU"))
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [name.strip() for name in visible.split(",")][:count]
    return [str(index) for index in range(count)]


def has_onednn() -> bool:
    """Tell whether TensorFlow runs on oneDNN's kernels for x86, or will once it is imported."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    if sys.modules.get("tensorflow"):
        return _is_onednn_loaded()
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("1", "true")


def has_bfloat16() -> bool:
    """Tell whether the CPU multiplies in bfloat16, and oneDNN is allowed to use that."""
    # NumPy has asked the CPU already, on every platform, but has no public name for the answer.
    from numpy._core._multiarray_umath import __cpu_features__

    ceiling = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = re.search("DEFAULT|ALL|BF16|FP16|AMX|AVX10", ceiling) and has_onednn()
    return bool(allowed and __cpu_features__["AVX512BF16"])


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


@functools.cache
def _is_onednn_loaded() -> bool:
    from tensorflow.python.util import _pywrap_util_port  # TensorFlow has no public name for the answer

    with startup.native_logs_hidden():
        return _pywrap_util_port.IsMklEnabled()


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _list_cgroups(controller: str) -> list[Path]:
    """Return the directories of this process's cgroup and of its ancestors, any of which may set a limit."""
    directories = []
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        # Version 1 has a tree for each controller. Version 2 has one tree, and names no controller.
        if not controllers or controller in controllers.split(","):
            tree = _CGROUPS / controller if controllers else _CGROUPS
            group = PurePosixPath(name.lstrip("/"))
            directories += [tree / ancestor for ancestor in (group, *group.parents)]
    return directories


def _read_limits(group: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that can be read. "max" and -1, which mean no limit, are left out."""
    paths = [group / name for name in names if os.access(group / name, os.R_OK)]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdigit()]
