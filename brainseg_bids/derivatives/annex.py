"""What git-annex records of a file whose content is absent, as after ``datalad drop``."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_POINTER_PREFIX = b"/annex/objects/"
_MAX_POINTER_BYTES = 1024


class AbsentContent(NamedTuple):
    """A file without its content. ``key`` is the annex key, or the name of a link's target."""

    key: str

    @property
    def size(self) -> int | None:
        """The content's size in bytes, if the key holds it."""
        return int(match[1]) if (match := re.match(r"[A-Z0-9_]+-s(\d+)-", self.key)) else None

    @property
    def sha256(self) -> str | None:
        """The content's SHA-256, if the key holds it."""
        return match[1] if (match := re.match(r"SHA256E?-.*-([0-9a-f]{64})", self.key)) else None


def read_link_key(path: Path) -> str | None:
    """Return the annex key of a locked file, which is a symbolic link into the annex."""
    target = os.readlink(path) if path.is_symlink() else ""
    return Path(target).name if "annex/objects/" in target else None


def read_absent_content(path: Path) -> AbsentContent | None:
    """Describe a dangling link or an unlocked file's pointer. Return None for any other path."""
    if not path.exists():
        return AbsentContent(path.readlink().name) if path.is_symlink() else None
    if path.is_file() and path.stat().st_size <= _MAX_POINTER_BYTES:
        content = path.read_bytes()
        if content.startswith(_POINTER_PREFIX):
            return AbsentContent(os.fsdecode(content.removeprefix(_POINTER_PREFIX).strip()))
    return None
