"""Errors that the user can correct. The command line prints them without a traceback."""

import os

IO_ERROR_EXIT_CODE = 74


class InputError(Exception):
    """An input cannot be used. The message names the file, where there is one, and the cause."""

    # As the BIDS-App specification recommends
    exit_code = 65

    def __init__(self, cause: str, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(cause, path)
        self.cause, self.path = " ".join(cause.split()), path

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}" if self.path else self.cause

    def with_path(self, path: str | os.PathLike[str]) -> InputError:
        """Return a copy that names ``path``, unless this error already names a file."""
        return type(self)(self.cause, self.path or path)


class MissingInputError(InputError):
    """An input path does not exist."""

    exit_code = 66

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> MissingInputError:
        if os.path.islink(path):
            return cls("the link has no content; fetch it with `datalad get`", path)
        return cls("no such file or directory", path)


class InvalidDatasetError(InputError):
    """The BIDS dataset is invalid."""

    exit_code = 16


class NoMatchError(InputError):
    """No scan matches the selection."""

    exit_code = 18


class UsageError(InputError):
    """An option or setting is invalid."""

    exit_code = 64


class OutputError(InputError):
    """Writing the output would harm files that are already there."""

    exit_code = 73
