"""Atomic writes, JSON files and file hashes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from brainseg_bids.errors import InputError, MissingInputError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path, and rename it to ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write ``text`` atomically, in UTF-8 with Unix line endings."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def format_json(content: object) -> str:
    """Format ``content`` as indented JSON. NaN and infinity raise ValueError."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    """Write ``content`` atomically as JSON."""
    write_text(path, format_json(content))


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object in UTF-8 or UTF-16, with or without a byte order mark.

    Raises
    ------
    InputError
        If the file is missing, is not JSON, or does not hold an object.
    """
    try:
        # Python and MATLAB write NaN and Infinity, which JSON lacks
        content = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except FileNotFoundError:
        raise MissingInputError.from_path(path) from None
    except (OSError, ValueError) as error:
        raise InputError(f"not readable as JSON in UTF-8 ({error})", path) from None
    if not isinstance(content, dict):
        raise InputError("the JSON must be an object, in braces", path)
    return content


def get_file_stamp(path: Path) -> str:
    """Return a file's size and timestamps as text, which changes whenever its content does."""
    status = path.stat()
    # Unlike the modification time, the change time cannot be preserved by `cp -p` or `mv`
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def compute_sha256(path: Path) -> str:
    """Compute a file's SHA-256. A process reads an unchanged file only once."""
    return _compute_cached_sha256(os.path.abspath(path), get_file_stamp(path))


@cache
def _compute_cached_sha256(path: str, stamp: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
