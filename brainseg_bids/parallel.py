"""Thread parallelism for NumPy. Results never depend on the number of threads."""

import operator
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# Larger chunks overflow the processor's cache, and smaller ones contend for the interpreter's lock
_CHUNK_SIZE = 32768


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> list[R]:
    """Apply ``function`` to ``items`` in ``thread_count`` threads, preserving their order."""
    if thread_count == 1:
        # A new thread would get its own heap, and so raise the peak memory
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(function, items))


def call_in_threads(functions: Iterable[Callable[[], Any]], thread_count: int) -> list[Any]:
    """Call independent ``functions`` in ``thread_count`` threads, and return their results."""
    return map_in_threads(operator.call, functions, thread_count)


def split_into_chunks(length: int, size: int = _CHUNK_SIZE) -> list[slice]:
    """Return slices of ``size`` items that cover ``range(length)``."""
    return [slice(start, start + size) for start in range(0, length, size)]
