"""One scan's result in memory."""

# Otherwise inspect.signature fails on plot, whose Axes is not imported
from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainseg_bids.derivatives.reruns import is_result_current
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.image.grids import Image
from brainseg_bids.labels import Tissue
from brainseg_bids.limits import get_verdict
from brainseg_bids.outputs.lesions.step import LesionStep
from brainseg_bids.outputs.surfaces.step import (
    SurfaceStep,
    select_cortex_steps,
    write_surface_morphometry,
    write_surfaces,
)
from brainseg_bids.resources import get_available_cpu_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from brainseg_bids.morphometry.cortex import Morphometry
    from brainseg_bids.morphometry.surfaces import Surfaces


@dataclass(frozen=True)
class Segmentation:
    """One scan's result. Every image lies on the scan's own grid.

    ``maps`` holds the images by name, and ``facts`` what ``<src>_dseg.json`` holds.
    ``morphometry`` holds the ``parcels``, the ``thickness`` and their ``metadata``, if requested.
    ``surfaces`` holds the ``hemispheres``, under "left" and "right", and their ``metadata``.
    """

    maps: dict[str, Image] = field(repr=False)
    facts: dict[str, Any] = field(repr=False)
    stem: str
    input_paths: tuple[str, ...] = field(repr=False)
    morphometry: Morphometry | None = field(default=None, repr=False)
    surfaces: Surfaces | None = field(default=None, repr=False)

    @property
    def dseg(self) -> Image:
        """Labels: 1 GM, 2 WM, 3 CSF."""
        return self.maps["dseg"]

    @property
    def probseg(self) -> dict[str, Image]:
        """Volume fractions, under "GM", "WM" and "CSF"."""
        return {tissue.name: self.maps[tissue.name.lower()] for tissue in Tissue}

    @property
    def mask(self) -> Image:
        """The brain mask: GM, WM and the CSF inside the dura."""
        return self.maps["brain"]

    @property
    def preproc(self) -> Image:
        """The whole image, divided by its bias field."""
        return self.maps["preproc"]

    @property
    def biasfield(self) -> Image:
        """The bias field: the input is ``preproc`` times this."""
        return self.maps["biasfield"]

    @property
    def regions(self) -> Image | None:
        """The finer classes, from the methods that use the network's prior."""
        return self.maps.get("regions")

    @property
    def structures(self) -> Image | None:
        """FreeSurfer's aseg labels, from the methods that use the network's prior."""
        return self.maps.get("structures")

    @property
    def wmh(self) -> Image | None:
        """The fraction of each voxel that is a white matter lesion. It is part of WM."""
        return self.maps.get("wmh")

    @property
    def parcels(self) -> Image | None:
        """The Desikan-Killiany parcels, 1001 to 2035, with ``morphometry=True``."""
        return self.morphometry.parcels if self.morphometry else None

    @property
    def thickness(self) -> Image | None:
        """Cortical thickness in mm, with ``morphometry=True``. ``to_table`` says why it is None."""
        return self.morphometry.thickness if self.morphometry else None

    @property
    def structure_volumes(self) -> dict[str, float | None]:
        """In mL, under names such as "left_hippocampus". None where the side is unknown."""
        return self.facts["StructureVolumes"]

    @property
    def volumes(self) -> dict[str, float | None]:
        """In mL: "GM", "WM", "CSF", "Brain", "Intracranial", "Lesion", "WMH". None if unknown."""
        return self.facts["Volumes"]

    @property
    def incomplete(self) -> bool:
        """Whether part of the brain lies outside the image, so that the volumes are too small."""
        return self.facts["Incomplete"]

    @property
    def warnings(self) -> list[str]:
        """The reasons to distrust the volumes, one sentence each. An incomplete brain is one."""
        parcel_warnings = self.morphometry.metadata["ParcelWarnings"] if self.morphometry else []
        surface_warnings = self.surfaces.metadata["SurfaceWarnings"] if self.surfaces else []
        return [*self.facts.get("Warnings", []), *surface_warnings, *parcel_warnings]

    @property
    def verdict(self) -> str:
        """The status: "check" if there is any warning, otherwise "pass"."""
        return get_verdict(self.warnings)

    def to_table(self) -> DataFrame:
        """Return every volume as one pandas table.

        The columns are ``level`` ("tissue", "region", "structure" and, with morphometry,
        "cortex"), ``name``, ``volume_ml``, ``thickness_mm``, ``verdict`` and ``note``, and with
        surfaces ``area_mm2``. An unknown value is NaN, and ``note`` gives the reason. The levels
        overlap, so do not sum across them.
        """
        from brainseg_bids.api.volume_table import build_volume_table

        cortex = self.morphometry.metadata if self.morphometry else {}
        return build_volume_table(self.facts | cortex, self.verdict)

    def add_morphometry(self, threads: int | None = None) -> Segmentation:
        """Return a copy that has the parcels and the thickness. Nothing is segmented again."""
        from brainseg_bids.morphometry.cortex import measure_cortex

        if self.surfaces:
            return self
        thread_count = threads or get_available_cpu_count()
        return replace(self, morphometry=measure_cortex(self.maps, self.facts, thread_count))

    def add_surfaces(self, threads: int | None = None) -> Segmentation:
        """Return a copy that has the surfaces, and the parcels and the thickness from them."""
        from brainseg_bids.morphometry.surfaces import measure_surfaces, reconstruct_surfaces

        thread_count = threads or get_available_cpu_count()
        surfaces = reconstruct_surfaces(self.maps, self.facts, thread_count)
        morphometry = measure_surfaces(surfaces.hemispheres, self.maps, self.facts, thread_count)
        return replace(self, morphometry=morphometry, surfaces=surfaces)

    def plot(self, depth: float = 0.55, *, contours: bool = True, axes: Axes | None = None) -> Axes:
        """Draw the contours in three planes. ``depth`` runs from 0 to 1 through the brain."""
        from brainseg_bids.figures import notebook

        return notebook.plot_segmentation(self.maps, self.facts, depth, contours, axes)

    def _repr_png_(self) -> bytes:
        from brainseg_bids.figures import notebook

        return notebook.render_png(self.maps, self.facts)

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, threads: int | None = None
    ) -> ScanFiles:
        """Write the files that ``brainseg segment`` writes to the directory ``folder``.

        A different result of the same name raises ``InputError``, unless ``overwrite`` is true.
        """
        files = ScanFiles(Path(folder), self.stem, self.facts["Contrast"])
        files.check_inputs_not_overwritten(self.input_paths)
        thread_count = threads or get_available_cpu_count()
        if overwrite or not is_result_current(files, lambda _: self.facts["Provenance"]):
            files.write(self.maps, self.facts, thread_count)
        LesionStep().run(files, overwrite, files.directory, thread_count)
        if self.surfaces and (overwrite or not SurfaceStep().is_current(files)):
            write_surfaces(files, self.surfaces, self.maps, thread_count)
        step = select_cortex_steps(True, bool(self.surfaces))[-1]
        if self.morphometry and (overwrite or not step.is_current(files)):
            hemispheres = self.surfaces.hemispheres if self.surfaces else {}
            write_surface_morphometry(files, self.morphometry, hemispheres, thread_count)
        return files
