"""The process pool.

Each task runs in a process of its own. A task that is killed fails alone, and its memory returns
to the system.
"""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from brainseg_bids.errors import InputError
from brainseg_bids.execution.failures import Failure
from brainseg_bids.execution.options import ExecutionOptions
from brainseg_bids.execution.planning import Outcome
from brainseg_bids.execution.tasks import ScanTask, Task
from brainseg_bids.resources import START_METHOD

# A fork is safe here, because the parent process never starts a thread
_CONTEXT: Any = multiprocessing.get_context(START_METHOD)


def run_tasks(
    tasks: Sequence[Task],
    options: ExecutionOptions,
    on_start: Callable[[Task, int, int], None],
) -> Generator[Outcome]:
    """Run ``tasks`` within the limits of ``options``, and yield each outcome as it arrives.

    Parameters
    ----------
    tasks
        A task starts only after the outcomes of its ``dependencies`` have been consumed,
        whether or not they failed.
    options
        The processors, memory and plugin.
    on_start
        Called with each task, its thread count and its estimated memory in MB.
    """
    if not tasks:
        return
    ready = deque(task for task in tasks if not task.dependencies)
    blockers = {task: set(task.dependencies) for task in tasks}
    dependents: dict[Task, list[Task]] = defaultdict(list)
    for task in tasks:
        for dependency in task.dependencies:
            dependents[dependency].append(task)
    memory_mb = {task: _estimate_memory_mb(task, options) for task in ready}
    worker_count, thread_count = options.allocate_workers(len(ready), min(memory_mb.values()))
    running: dict[Connection, _Worker] = {}
    is_stopping = False
    try:
        while running or (ready and not is_stopping):
            while ready and not is_stopping and len(running) < worker_count:
                used_mb = sum(memory_mb[worker.task] for worker in running.values())
                if running and used_mb + memory_mb[ready[0]] > options.memory_mb:
                    break
                task = ready.popleft()
                if not running and not ready:
                    # The last task, such as a participant's comparison, has every processor
                    thread_count = options.allocate_workers(1, memory_mb[task])[1]
                on_start(task, thread_count, memory_mb[task])
                with _defer_interrupts():
                    worker = _Worker(task, options, thread_count)
                    running[worker.receiver] = worker
            receiver: Any = wait(list(running))[0]
            failure = running[receiver].finish()
            task = running.pop(receiver).task
            yield _build_outcome(task, failure)
            is_stopping |= bool(failure) and options.stop_on_failure
            for dependent in dependents[task]:
                blockers[dependent].discard(task)
                if not blockers[dependent]:
                    # Its sources exist only now
                    memory_mb[dependent] = _estimate_memory_mb(dependent, options)
                    ready.appendleft(dependent)
    finally:
        for worker in running.values():
            worker.process.kill()
        for worker in running.values():
            worker.finish()


def _build_outcome(task: Task, failure: Failure | None) -> Outcome:
    if not isinstance(task, ScanTask):
        return Outcome(task.subject, None, failure)
    # An output that refuses the maps casts doubt on them. A full disk or a kill does not
    has_result = failure and failure.exit_code != InputError.exit_code and task.has_result()
    return Outcome(task.subject, task.scan, failure, bool(has_result))


@contextmanager
def _defer_interrupts() -> Generator[None]:
    """Deliver SIGINT and SIGTERM after the block, as a fork's callbacks ignore exceptions."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _estimate_memory_mb(task: Task, options: ExecutionOptions) -> int:
    try:
        return 0 if options.on_cluster else task.estimate_memory_mb()
    except InputError, OSError:
        # The task meets the same error when it runs, and then fails alone
        return 1


class _Worker:
    """The process that runs one task, and its temporary directory."""

    def __init__(self, task: Task, options: ExecutionOptions, thread_count: int) -> None:
        self.task = task
        self._directory = tempfile.TemporaryDirectory(
            prefix="brainseg-", ignore_cleanup_errors=True
        )
        self.receiver, sender = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(
            target=_run_worker,
            args=(task, options, Path(self._directory.name), thread_count, sender),
        )
        self.process.start()
        sender.close()

    def finish(self) -> Failure | None:
        """Wait for the process, clean up, and return the task's failure if there is one."""
        try:
            failure = self.receiver.recv()
            self.process.join()
        except EOFError:
            self.process.join()
            self.task.recover()
            failure = Failure(f"{self.task.path}: {_describe_exit_code(self.process.exitcode)}")
        self._directory.cleanup()
        return failure


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "its process was killed, which usually means too little memory"
    reason = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    return f"its process ended before the task was done ({reason})"


def _run_worker(
    task: Task,
    options: ExecutionOptions,
    temporary_directory: Path,
    thread_count: int,
    sender: Connection,
) -> None:
    # Nipype would report a KeyboardInterrupt as a node's error. The parent process cleans up
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not options.verbosity:
        # Compiled libraries print to standard output, which is reserved for results
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        threading.Thread(target=_exit_with_parent, args=[temporary_directory], daemon=True).start()
        failure = task.run(options, options.work_directory or temporary_directory, thread_count)
    except Exception as error:
        failure = Failure.from_exception(error, task.path)
    sender.send(failure)


def _exit_with_parent(temporary_directory: Path) -> None:
    """End this worker as soon as its parent has ended, as after ``kill -9``."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(temporary_directory, ignore_errors=True)
        os._exit(1)
