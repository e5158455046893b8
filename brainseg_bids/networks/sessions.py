"""ONNX Runtime's sessions: loading a model file, and running one of its parts."""

import os
from collections.abc import Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainseg_bids.networks.contract import PARTS
from brainseg_bids.parallel import map_in_threads
from brainseg_bids.resources import release_free_memory

# ONNX Runtime sends telemetry unless this is set before it is imported
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

onnxruntime.disable_telemetry_events()

LOAD_ERRORS = (
    runtime_errors.InvalidProtobuf,
    runtime_errors.InvalidGraph,
    runtime_errors.InvalidArgument,
    runtime_errors.Fail,
)
# By model path and thread count
_PRELOADED: ContextVar[dict[tuple[Path, int], Future[Sessions]]] = ContextVar("preloaded")


class Sessions(NamedTuple):
    """Each tile runs on one thread. The core cannot be tiled, so it runs on all of them."""

    tile: onnxruntime.InferenceSession
    core: onnxruntime.InferenceSession


def load_sessions(path: Path, name: str, thread_count: int) -> Sessions:
    """Load the network ``name``, or take it from `preload_sessions`. Raise ``LOAD_ERRORS``."""
    if future := _PRELOADED.get({}).pop((path, thread_count), None):
        return future.result()
    return _create_sessions(path, name, thread_count, loader_count=thread_count)


@contextmanager
def preload_sessions(paths: Mapping[str, Path], thread_count: int) -> Generator[None]:
    """Load ``paths``, by network name, in a spare thread, for `load_sessions` in the block."""
    with ThreadPoolExecutor(1) as pool:
        futures = {
            (path, thread_count): pool.submit(
                _create_sessions, path, name, thread_count, loader_count=1
            )
            for name, path in paths.items()
            if thread_count > 1
        }
        with _PRELOADED.set(futures):
            yield


def _create_sessions(path: Path, name: str, thread_count: int, loader_count: int) -> Sessions:
    # The mask network's core runs in less time than a second session takes to load
    thread_counts = [1] if name == "mask" else sorted({1, thread_count})
    sessions = map_in_threads(partial(_create_session, path), thread_counts, loader_count)
    # Loading leaves temporaries of several times the file's size
    release_free_memory()
    return Sessions(sessions[0], sessions[-1])


def _create_session(path: Path, thread_count: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4
    # Tiles differ in size, and a memory plan for each would only take memory
    options.enable_mem_pattern = False
    # A waiting thread would otherwise take processor time from the others
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run_part(
    session: onnxruntime.InferenceSession,
    part: str,
    features: np.ndarray,
    skip_features: np.ndarray | None = None,
    span: tuple[int, int] = (0, 0),
) -> np.ndarray:
    """Run one of ``PARTS``. ``span`` is the start and stop of the slices to compute."""
    inputs = {
        "part": np.array(PARTS.index(part)),
        "span": np.array(span),
        "main": np.ascontiguousarray(features),
        "side": features[:0] if skip_features is None else np.ascontiguousarray(skip_features),
    }
    options = onnxruntime.RunOptions()
    if part == "core":
        # No tile would reuse its large buffers
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    return session.run(None, inputs, options)[0]
