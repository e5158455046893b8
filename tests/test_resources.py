"""The limits that the affinity mask, control groups and batch schedulers set."""

import os

import pytest

from brainseg_bids import resources

SCHEDULER_PREFIXES = ("SLURM_", "NSLOTS", "NCPUS", "PBS_", "LSB_")


@pytest.fixture
def read_limits(tmp_path, monkeypatch):
    """Return a function from cgroup files to the CPU count and memory of a 16-CPU host."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    for name in [name for name in os.environ if name.startswith(SCHEDULER_PREFIXES)]:
        monkeypatch.delenv(name)

    def get_limits(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return resources.get_available_cpu_count(), resources.get_available_memory_mb()

    return get_limits


def test_affinity_limits_the_processors(read_limits):
    assert read_limits({})[0] == 16


def test_a_parent_group_of_cgroup_v2_limits_the_job(read_limits):
    files = {
        "membership": "0::/job/step\n",
        "job/step/cpu.max": "max 100000\n",
        "job/step/memory.max": "max\n",
        "job/cpu.max": "250000 100000\n",
        "job/memory.max": f"{1500 << 20}\n",
    }
    assert read_limits(files) == (3, 1500)


def test_container_cgroup_v1_limits_the_job(read_limits):
    files = {
        "membership": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "200000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "memory/memory.limit_in_bytes": f"{1200 << 20}\n",
    }
    assert read_limits(files) == (2, 1200)
    assert read_limits({"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"})[0] == 16


def test_slurm_limits_the_job(read_limits, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "400")
    assert read_limits({}) == (3, 1200)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"NSLOTS": "3"}, 3),
        ({"NSLOTS": "64"}, 16),
        ({"NCPUS": "5"}, 5),
        ({"PBS_NUM_PPN": "4", "PBS_NP": "8"}, 4),
        ({"LSB_DJOB_NUMPROC": "6"}, 6),
        ({"LSB_DJOB_NUMPROC": "6", "LSB_MCPU_HOSTS": "first 2 second 4"}, 2),
        ({"NSLOTS": "", "NCPUS": "all", "SLURM_CPUS_PER_TASK": "0"}, 16),
    ],
)
def test_a_scheduler_limits_the_cpu_count(variables, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "absent")
    assert resources.get_available_cpu_count() == expected
