"""An atlas of fsaverage on the surfaces of a stored result, with the statistics of its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.files import compute_digest
from brainseg_bids.image.grids import get_data, make_image_like
from brainseg_bids.outputs.atlas.annotations import SurfaceAtlas
from brainseg_bids.outputs.atlas.files import SURFACE_ATLAS_COLUMNS, AtlasFiles, round_statistics
from brainseg_bids.outputs.atlas.step import BaseAtlasStep
from brainseg_bids.outputs.surfaces.files import SurfaceFiles
from brainseg_bids.outputs.surfaces.step import build_surface_configuration


@dataclass(frozen=True)
class SurfaceAtlasStep(BaseAtlasStep[SurfaceAtlas]):
    """Measures an atlas of fsaverage. It follows `SurfaceStep`."""

    def estimate_memory_mb(self, voxel_counts: Sequence[int]) -> int:
        return 300

    def write(self, files: ScanFiles, work_directory: Path, thread_count: int) -> None:
        from brainseg_bids.morphometry.surfaces import Ribbon, summarize_vertices
        from brainseg_bids.outputs.surfaces.gifti import encode_labels
        from brainseg_bids.surfaces.template import load_template

        atlas, surfaces = self.atlas, SurfaceFiles(files)
        hemispheres, target = surfaces.read_hemispheres(), AtlasFiles(files, atlas.label)
        maps, sidecar = files.read_result(["structures"])
        labels = {
            side: item.resample_labels(load_template(side), atlas.indices[side])
            for side, item in hemispheres.items()
        }
        if hemispheres:
            ribbon = Ribbon.from_surfaces(hemispheres, maps["structures"], thread_count)
            image = ribbon.project_values(labels)
        else:
            empty = np.zeros_like(get_data(maps["structures"]), np.uint16)
            image = make_image_like(empty, maps["structures"])
        rows = summarize_vertices(hemispheres, labels, {index: [index] for index in atlas.table})
        is_known = bool(hemispheres) and sidecar["SidesKnown"]
        measurements = {
            "Template": "fsaverage",
            "LabelStatistics": round_statistics(rows.values(), SURFACE_ATLAS_COLUMNS, is_known),
            "ThicknessUnavailable": (surfaces.file_set.read_sidecar() or {})["SurfacesUnavailable"],
        }
        annotations = {
            target.get_annotation_path(side): encode_labels(side, atlas.label, values, atlas.table)
            for side, values in labels.items()
        }
        names = {index: name for index, (name, _) in atlas.table.items()}
        target.write(
            image, names, measurements, self._build_configuration(files), thread_count, annotations
        )

    def _build_configuration(self, files: ScanFiles) -> dict[str, Any]:
        names = compute_digest(list(self.atlas.table.items()))
        return build_surface_configuration() | {"AtlasSHA256": self.atlas.sha256, "Names": names}
