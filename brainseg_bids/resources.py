"""The CPUs and memory that are allocated to this job, which may be less than the host's."""

import ctypes
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

# A fork shares the loaded modules; with Python's default, each worker imports them again
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# For each scheduler, the variables that hold the job's CPU count, most specific first
_CPU_COUNT_VARIABLES = {
    "Slurm": ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"),
    "SGE": ("NSLOTS",),
    "PBS": ("NCPUS", "PBS_NUM_PPN", "PBS_NP"),
    "LSF": ("LSB_DJOB_NUMPROC",),
}
# glibc's M_ARENA_MAX, M_MMAP_THRESHOLD (at its maximum) and M_TRIM_THRESHOLD, by their numbers
_MALLOC_OPTIONS = {-8: 1, -3: 32 << 20, -1: 256 << 20}
_is_heap_reused = False


def get_available_cpu_count() -> int:
    """Return the minimum of the CPU affinity, the cgroup quota and the scheduler's allocation."""
    limits = [os.process_cpu_count() or 1]
    for directory in _list_cgroup_directories("cpu"):
        quota_and_period = _read_limits(directory / "cpu.max") or [
            *_read_limits(directory / "cpu.cfs_quota_us"),
            *_read_limits(directory / "cpu.cfs_period_us"),
        ]
        if len(quota_and_period) == 2:
            quota, period = quota_and_period
            limits.append(math.ceil(quota / period))
    for names in _CPU_COUNT_VARIABLES.values():
        if cpu_count := next(filter(None, map(_read_integer_variable, names)), 0):
            limits.append(cpu_count)
    # The hosts of an LSF job and their slot counts alternate, and the first host runs the job
    host_slots = os.environ.get("LSB_MCPU_HOSTS", "").split()
    if len(host_slots) > 1 and host_slots[1].isdecimal():
        limits.append(int(host_slots[1]))
    return max(min(limits), 1)


def get_available_memory_mb() -> int:
    """Return the minimum of the host's memory, the cgroup limit and Slurm's allocation, in MiB."""
    limits = [psutil.virtual_memory().total >> 20]
    for directory in _list_cgroup_directories("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += [byte_count >> 20 for byte_count in _read_limits(directory / name)]
    limits.append(_read_integer_variable("SLURM_MEM_PER_NODE"))
    limits.append(_read_integer_variable("SLURM_MEM_PER_CPU") * get_available_cpu_count())
    # To Slurm, 0 means the whole node
    return min(limit for limit in limits if limit)


def enable_heap_reuse() -> None:
    """Make all threads share one heap, which keeps freed memory for reuse.

    That saves page faults. It changes the whole process, so only the commands call it.
    """
    global _is_heap_reused
    if set_option := _get_libc_function("mallopt"):
        _is_heap_reused = all(set_option(*option) for option in _MALLOC_OPTIONS.items())


def release_free_memory() -> None:
    """Return freed memory to the system. glibc would keep it, in a separate heap per thread."""
    if not _is_heap_reused and (trim := _get_libc_function("malloc_trim")):
        trim(0)


def _get_libc_function(name: str) -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None


def _read_integer_variable(name: str) -> int:
    """Return the value of the environment variable ``name``, or 0 if it is not an integer."""
    value = os.environ.get(name, "").strip()
    return int(value) if value.isdecimal() else 0


def _list_cgroup_directories(controller: str) -> list[Path]:
    """Return this process's cgroups for ``controller`` and their parents, in cgroup v1 or v2."""
    directories = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            directories += [_CGROUPS / controllers / part for part in (relative, *relative.parents)]
    return directories


def _read_limits(path: Path) -> list[int]:
    """Return the non-negative integers in a cgroup file. No limit is written as "max" or -1."""
    if not os.access(path, os.R_OK):
        return []
    return [int(word) for word in path.read_text().split() if word.isdigit()]
