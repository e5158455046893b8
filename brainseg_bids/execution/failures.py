"""Structured records of why a task failed. This module imports nothing heavy."""

import errno
import os
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from brainseg_bids.errors import IO_ERROR_EXIT_CODE, InputError

_OUT_OF_MEMORY_MESSAGE = "out of memory; give the job more memory, or run fewer scans at once"
# ONNX Runtime, ITK, SQLite, the loader and the thread library report these by text alone
_MEMORY_MESSAGES = (
    "bad_alloc",
    "failed to allocate memory",
    "cannot allocate memory",
    "failed to map segment",
    "can't start new thread",
    "pthread_create failed",
)
_DISK_MESSAGES = ("no space left on device", "disk is full", "disk quota exceeded")


@dataclass(frozen=True)
class Failure:
    """Why a task failed.

    Attributes
    ----------
    cause
        One line, which starts with the file concerned.
    exit_code
        The command's exit code if every failure has the same one.
    traceback
        Empty unless the error is a defect of this package.
    """

    cause: str
    exit_code: int = 1
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: Exception, path: str | os.PathLike[str] = "") -> Failure:
        """Classify ``error``. ``path`` is the scan's file, for errors that name no other."""
        prefix = f"{path}: " if path else ""
        if any(map(_is_memory_error, _iterate_causes(error))):
            return cls(prefix + _OUT_OF_MEMORY_MESSAGE)
        if isinstance(error, InputError):
            return cls(str(error.with_path(path)), error.exit_code)
        message = " ".join(str(error).split())
        if isinstance(error, OSError) or any(text in message.lower() for text in _DISK_MESSAGES):
            return cls(prefix + message, IO_ERROR_EXIT_CODE)
        details = "".join(traceback.format_exception(error))
        return cls(f"{prefix}{type(error).__name__}: {message}", traceback=details)


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _is_memory_error(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if isinstance(error, InputError):
        return False
    message = str(error).lower()
    return isinstance(error, MemoryError) or any(text in message for text in _MEMORY_MESSAGES)
