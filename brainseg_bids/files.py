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


def read_json(path: Path, *, strict: bool = True) -> dict[str, Any]:
    """Read a JSON object in UTF-8 or UTF-16, with or without a byte order mark.

    Without ``strict``, an empty file is an empty object, and strings may hold control characters
    and undecodable bytes, which scanners and editors write into free-text fields.

    Raises
    ------
    InputError
        If the file is missing, is not JSON, or does not hold an object.
    """
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), "strict" if strict else "replace")
        # Python and MATLAB write NaN and Infinity, which JSON lacks
        content = json.loads(
            text if strict else text.strip() or "{}", parse_constant=lambda _: None, strict=strict
        )
    except FileNotFoundError:
        raise MissingInputError.from_path(path) from None
    except (OSError, ValueError) as error:
        raise InputError(f"not readable as JSON in UTF-8 ({error})", path) from None
    if not isinstance(content, dict):
        raise InputError(f"the JSON must be an object, not a {type(content).__name__}", path)
    return content


def try_read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, or return an empty one if the file is absent or invalid."""
    try:
        return read_json(path)
    except InputError:
        return {}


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


def compute_identifier(*parts: object) -> str:
    """Hash ``parts`` into a short identifier, so that paths need not be stored."""
    return hashlib.sha256(os.fsencode("\0".join(map(str, parts)))).hexdigest()[:16]


def compute_digest(content: object) -> str:
    """Hash JSON-serializable ``content`` into 13 characters."""
    # The letter keeps a spreadsheet from reading 123e45 as a number
    return "h" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]
