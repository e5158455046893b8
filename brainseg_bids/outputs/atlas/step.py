"""An atlas on the grid of a stored result, with the statistics of its labels."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import Sidecar
from brainseg_bids.files import compute_digest
from brainseg_bids.image.grids import Grid, Image, get_data, make_image_like
from brainseg_bids.image.label_maps import read_labels
from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.image.reading import read_volume
from brainseg_bids.morphometry import MORPHOMETRY_VERSION
from brainseg_bids.outputs.atlas.annotations import SurfaceAtlas
from brainseg_bids.outputs.atlas.files import ATLAS_COLUMNS, AtlasFiles, round_statistics
from brainseg_bids.outputs.atlas.inputs import Atlas
from brainseg_bids.outputs.cortex.files import MorphometryFiles
from brainseg_bids.outputs.spaces.files import SpaceFiles
from brainseg_bids.outputs.spaces.step import SpaceStep
from brainseg_bids.outputs.steps import Step


@dataclass(frozen=True)
class BaseAtlasStep[AtlasType: Atlas | SurfaceAtlas](Step[ScanFiles]):
    """Measures one atlas, again whenever its configuration changes."""

    atlas: AtlasType

    @property
    def name(self) -> str:
        return f"atlas_{self.atlas.label}"

    @property
    def description(self) -> str:
        return f"measure the atlas {self.atlas.label}"

    def is_current(self, files: ScanFiles) -> bool:
        return AtlasFiles(files, self.atlas.label).file_set.is_current(
            self._build_configuration(files)
        )

    @abstractmethod
    def _build_configuration(self, files: ScanFiles) -> dict[str, Any]:
        """Build the ``Recipe`` of the atlas's files."""


@dataclass(frozen=True)
class AtlasStep(BaseAtlasStep[Atlas]):
    """Measures an atlas of a template. It follows the `SpaceStep` of that template."""

    def estimate_memory_mb(self, voxel_counts: Sequence[int]) -> int:
        return 500

    def write(self, files: ScanFiles, work_directory: Path, thread_count: int) -> None:
        from brainseg_bids.morphometry.cortex import INPUT_MAPS
        from brainseg_bids.morphometry.statistics import summarize_labels

        maps, sidecar = files.read_result(INPUT_MAPS, thread_count)
        thickness, reason = _get_thickness(files, maps, sidecar, thread_count)
        labels = self._warp_to_scan(files, maps["brain"], thread_count)
        groups = {index: [index] for index in self.atlas.names}
        rows = summarize_labels(labels, groups, maps["gm"], maps["wm"], maps["csf"], thickness)
        # Any label may be sided, and a mirrored scan registers as well as a correct one
        columns = round_statistics(rows.values(), ATLAS_COLUMNS, sidecar["SidesKnown"])
        measurements = {
            "Template": self.atlas.template.label,
            "LabelStatistics": columns,
            "ThicknessUnavailable": reason,
        }
        AtlasFiles(files, self.atlas.label).write(
            labels, self.atlas.names, measurements, self._build_configuration(files), thread_count
        )

    def _get_space_files(self, files: ScanFiles) -> SpaceFiles:
        return SpaceStep(self.atlas.template).get_files(files)

    def _build_configuration(self, files: ScanFiles) -> dict[str, Any]:
        registration = self._get_space_files(files).file_set.read_sidecar() or {}
        return {
            "Morphometry": MORPHOMETRY_VERSION,
            "AtlasSHA256": self.atlas.sha256,
            "Names": compute_digest(list(self.atlas.names.items())),
            **{key: registration.get(key) for key in ("RegistrationVersion", "TemplateSHA256")},
        }

    def _warp_to_scan(self, files: ScanFiles, brain: Image, thread_count: int) -> Image:
        # This needs the registration extra
        from brainseg_bids.registration.transforms import warp_labels

        mask = get_data(brain) > 0
        start, stop = find_bounding_box(mask)
        box, grid = make_slices(start, stop), Grid.from_image(brain).crop(start, stop)
        transform_path = self._get_space_files(files).reverse
        voxels = np.zeros(mask.shape, np.uint16, order="F")
        warped = warp_labels(*read_labels(self.atlas.path), transform_path, grid, thread_count)
        voxels[box] = warped * mask[box]
        return make_image_like(voxels, brain)


def _get_thickness(
    files: ScanFiles, maps: Mapping[str, Image], sidecar: Sidecar, thread_count: int
) -> tuple[Image | None, str | None]:
    """Read the thickness that ``--morphometry`` stored, or else measure it."""
    from brainseg_bids.morphometry.cortex import measure_result_thickness

    morphometry = MorphometryFiles(files)
    stored = morphometry.file_set.read_sidecar()
    recipe = stored["Provenance"]["Recipe"] if stored else {}
    # Thickness from surfaces would be pooled with the other scans' thickness from voxels
    if not stored or recipe["Morphometry"] != MORPHOMETRY_VERSION or "Surfaces" in recipe:
        return measure_result_thickness(maps, sidecar, thread_count)
    if reason := stored["ThicknessUnavailable"]:
        return None, reason
    return read_volume(morphometry.get_path("thickness"))[0], None
