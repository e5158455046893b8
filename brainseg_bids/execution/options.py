"""The plugin, processors and memory with which a batch runs."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from brainseg_bids.errors import MissingInputError, UsageError

# Beyond this, a scan gains little from another thread
_MAX_THREAD_COUNT = 8
_LOCAL_PLUGINS = ("Linear", "MultiProc", "LegacyMultiProc")
# Nipype's plugins that submit each node and wait for it. Its "Graph" plugins do not wait
_CLUSTER_PLUGINS = ("SLURM", "SGE", "PBS", "LSF", "Condor", "OAR")
_DEFAULT_CLUSTER_JOB_COUNT = 10


@dataclass(frozen=True)
class ExecutionOptions:
    """At most ``max_jobs`` tasks run at once, and ``plugin`` runs each one's nodes."""

    cpu_count: int
    memory_mb: int
    thread_count: int | None = None
    work_directory: Path | None = None
    max_jobs: int | None = None
    plugin: str = "Linear"
    plugin_args: dict[str, Any] = field(default_factory=dict)
    clean: bool = False
    stop_on_failure: bool = False
    verbosity: int = 0

    @property
    def on_cluster(self) -> bool:
        """Whether a scheduler runs the nodes."""
        return self.plugin in _CLUSTER_PLUGINS

    @property
    def needs_nipype(self) -> bool:
        """Whether Nipype's cache or plugins are used. Otherwise the stages stay in memory."""
        return bool(self.work_directory or self.on_cluster)

    def allocate_workers(self, task_count: int, task_memory_mb: int) -> tuple[int, int]:
        """Return the number of tasks to run at once, and the number of threads for each."""
        if self.on_cluster:
            return self.max_jobs or _DEFAULT_CLUSTER_JOB_COUNT, self.thread_count or 1
        max_jobs = self.max_jobs or self.cpu_count
        worker_count = max(min(task_count, max_jobs, self.memory_mb // task_memory_mb), 1)
        default_thread_count = min(max(self.cpu_count // worker_count, 1), _MAX_THREAD_COUNT)
        thread_count = min(self.thread_count or default_thread_count, self.cpu_count)
        return min(self.cpu_count // thread_count, max_jobs), thread_count

    def build_nipype_config(self, directory: Path) -> dict[str, Any]:
        """Build the "execution" section of Nipype's configuration for a task's ``directory``."""
        return {
            "crashdump_dir": str(directory),
            "crashfile_format": "txt",
            "create_report": False,
            "stop_on_first_crash": True,
            # Seconds to wait for a finished job's files to appear on a network file system
            "job_finished_timeout": 60,
        }

    def with_plugin(self, path: Path) -> ExecutionOptions:
        """Return these options as changed by a YAML file for fMRIPrep's ``--use-plugin``."""
        if not path.exists():
            raise MissingInputError.from_path(path)
        try:
            content = yaml.safe_load(path.read_bytes())
            plugin, arguments = content["plugin"], dict(content.get("plugin_args") or {})
            cpu_count, max_jobs = (
                max(int(arguments.get(key) or 0), 0) for key in ("n_procs", "max_jobs")
            )
            memory_mb = int(float(arguments.get("memory_gb") or 0) * 1024)
        except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
            raise UsageError(
                f"needs to be YAML with plugin and plugin_args ({error})", path
            ) from None
        # --low-mem takes precedence over the file
        max_jobs = self.max_jobs or max_jobs
        if plugin in _LOCAL_PLUGINS:
            # A scan's graph is a chain, so MultiProc could only run several scans at once.
            # The batch does that itself, and unlike MultiProc it does not hang if a worker dies
            return replace(
                self,
                cpu_count=min(cpu_count or self.cpu_count, self.cpu_count),
                memory_mb=min(memory_mb or self.memory_mb, self.memory_mb),
                max_jobs=1 if plugin == "Linear" else max_jobs,
            )
        if plugin not in _CLUSTER_PLUGINS:
            names = ", ".join(_LOCAL_PLUGINS + _CLUSTER_PLUGINS)
            raise UsageError(f"the plugin must be one of {names}, not {plugin!r}", path)
        if not self.work_directory:
            raise UsageError(f"{plugin} needs -w, with a directory that the nodes share", path)
        return replace(self, plugin=plugin, plugin_args=arguments, max_jobs=max_jobs)
