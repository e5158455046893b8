"""Build hook that stores the version in wheels and sdists, which have no git history."""

import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_VERSION_PATH = "brainseg_bids/VERSION"


class VersionHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._directory = tempfile.TemporaryDirectory()
        # An editable install keeps following git, and an unpacked sdist has the file already
        if version != "editable" and not Path(self.root, _VERSION_PATH).exists():
            path = Path(self._directory.name, "VERSION")
            path.write_text(f"{self.metadata.version}\n")
            build_data["force_include"][str(path)] = _VERSION_PATH

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._directory.cleanup()
