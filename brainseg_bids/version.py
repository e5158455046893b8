"""The package version, which follows git.

The build runs this file by itself, so it imports the standard library only.
"""

import hashlib
import os
import re
import subprocess
from pathlib import Path

# The version that commits without a release tag lead up to
NEXT_RELEASE = "0.2.0"
# The build adds this file to the package directory of every wheel and sdist
VERSION_FILENAME = "VERSION"
_HASH_LENGTH = 9


def find_version(package_directory: Path) -> str:
    """Find the version of the package in ``package_directory``.

    Returns
    -------
    str
        The first of: the version stored by the build; "1.2.3" at an unmodified commit tagged
        "v1.2.3"; "<next>.dev0+g<commit>" in any other checkout, with ".dirty" if files are
        modified; "<next>.dev0+src.<hash of the sources>" without git.
    """
    if (path := package_directory / VERSION_FILENAME).is_file():
        return path.read_text().strip()
    return _read_git_version(package_directory.parent) or _compute_source_version(package_directory)


def _read_git_version(root: Path) -> str | None:
    # Otherwise git would describe any repository that encloses the directory
    if not (root / ".git").exists():
        return None
    try:
        commit, _, references = _run_git(root, "log", "-1", "--format=%H %D").partition(" ")
        is_modified = bool(_run_git(root, "status", "--porcelain", "--untracked-files=no"))
    except OSError, subprocess.CalledProcessError:
        return None
    tag = re.search(r"tag: v(\d+(?:\.\d+)+(?:(?:a|b|rc)\d+)?)(?:,|$)", references)
    if tag and not is_modified:
        return tag[1]
    version = f"{NEXT_RELEASE}.dev0+g{commit[:_HASH_LENGTH]}"
    return f"{version}.dirty" if is_modified else version


def _run_git(root: Path, *arguments: str) -> str:
    # Inside a git hook, GIT_DIR and GIT_INDEX_FILE name the calling repository
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    command = ["git", "--no-optional-locks", "-c", "log.showSignature=false", *arguments]
    return subprocess.run(
        command, cwd=root, env=environment, capture_output=True, text=True, check=True
    ).stdout.strip()


def _compute_source_version(package_directory: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(package_directory.rglob("*.py")):
        digest.update(path.read_bytes())
    # Without the letter, packaging tools would strip the leading zeros of an all-digit hash
    return f"{NEXT_RELEASE}.dev0+src.h{digest.hexdigest()[:_HASH_LENGTH]}"


__version__ = find_version(Path(__file__).parent)
