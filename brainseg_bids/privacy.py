"""Removing directory names, which often hold a user's name, from text that is stored."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

_PATH_PLACEHOLDER = "PATH"
_EXTENSION = r"\.(?i:nii(?:\.gz)?|mg[zh]|hdr|img|json|tsv|txt|log|html|jpg|onnx|h5|ya?ml|py|lock)"
_FILENAME = re.compile(rf"[^/\\]*{_EXTENSION}\Z")
# A path may hold spaces, so it extends to a file extension or to the end of its clause
_ABSOLUTE_PATH = re.compile(
    rf"""
    (?<![\w/\\.<>%)\]-])
    (?: file:/ | ~[\w.-]*/ | [A-Za-z]:[/\\](?!/) | \\\\ | /(?![/\s]) )
    .*?
    (?: {_EXTENSION}(?![\w/\\-]|\.\w) | (?= :\s | ['"](?:[\s),.]|$) | \)?\.?$ ) )
    """,
    re.VERBOSE | re.MULTILINE,
)
# What precedes the path in --option=PATH, NAME=PATH, --option=NAME=PATH and -wPATH
_OPTION_PREFIX = re.compile(r"(?:[\w-]+=){1,2}|-[a-zA-Z]")


def redact_paths(text: str, directories: Iterable[Path] = ()) -> str:
    """Replace every absolute path in ``text`` with its file name, or "PATH" for a directory.

    Parameters
    ----------
    text
        An error message or a traceback.
    directories
        Known directories, such as the dataset's. A path below one of them becomes relative to it.
    """
    for name in sorted(set(map(str, directories)) - {os.sep}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w/.]){re.escape(name + os.sep)}", "", text)

    def redact_match(match: re.Match[str]) -> str:
        # The last component of a directory's path may be the user's name
        return filename[0] if (filename := _FILENAME.search(match[0])) else _PATH_PLACEHOLDER

    return _ABSOLUTE_PATH.sub(redact_match, text)


def redact_command(words: Sequence[str], paths: Iterable[Path] = ()) -> str:
    """Join a command line, with "PATH" in place of every file and directory.

    Parameters
    ----------
    words
        The program and its arguments. An argument that holds a separator is a path.
    paths
        The absolute paths that the arguments were parsed to, to recognize bare names too.
    """
    known_paths = set(map(str, paths))

    def redact_word(word: str) -> str:
        prefix = match[0] if (match := _OPTION_PREFIX.match(word)) else ""
        value = word.removeprefix(prefix)
        is_known = bool(value) and os.path.abspath(os.path.expanduser(value)) in known_paths
        return prefix + _PATH_PLACEHOLDER if is_known or re.search(r"[/\\]", value) else word

    return shlex.join([*(Path(word).name for word in words[:1]), *map(redact_word, words[1:])])
