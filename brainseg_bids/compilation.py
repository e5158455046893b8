"""Compiling with numba's disk cache.

Numba compiles a kernel again only if its own file changes. After editing a function that another
file's kernel calls, delete ``__pycache__``.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile ``function`` on its first call, or load it from the cache, with numba's options."""
    decorate = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        return decorate(cache=True)
    except RuntimeError:
        # Neither the installation nor the home directory is writable, as in many containers
        directory = Path(tempfile.gettempdir(), f"brainseg-kernels-{os.getuid()}")
        directory.mkdir(0o700, exist_ok=True)
        status = directory.lstat()
        # The cache holds code, so no other user may be able to write to it
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            return decorate(cache=False)
        numba.config.CACHE_DIR = str(directory)  # type: ignore[attr-defined]
        return decorate(cache=True)
