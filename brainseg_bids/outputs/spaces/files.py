"""The files of one scan in one template's space."""

import glob
from dataclasses import dataclass
from pathlib import Path

from brainseg_bids.derivatives.derived import DerivedFiles
from brainseg_bids.derivatives.maps import NATIVE_MAPS, MapSpec
from brainseg_bids.derivatives.quality import get_figure_directory
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import read_own_sidecar

_WARPED_DESCRIPTIONS = {
    "preproc": "The bias-corrected image, warped to the template.",
    "brain": "The brain mask, warped to the template.",
    "dseg": "The largest of the warped fractions: 1 GM, 2 WM, 3 CSF.",
    "gm": "The fraction of gray matter, warped to the template.",
    "wm": "The fraction of white matter, warped to the template.",
    "csf": "The fraction of cerebrospinal fluid, warped to the template.",
}
_MODULATED = "times the Jacobian determinant: it sums to the native volume, and can exceed 1."
SPACE_MAPS = {
    name: MapSpec(NATIVE_MAPS[name].suffix, text, sidecar_fields=NATIVE_MAPS[name].sidecar_fields)
    for name, text in _WARPED_DESCRIPTIONS.items()
} | {
    "modulated_gm": MapSpec("label-GM_desc-modulated_probseg", f"Warped gray matter {_MODULATED}"),
    "modulated_wm": MapSpec("label-WM_desc-modulated_probseg", f"Warped white matter {_MODULATED}"),
}


@dataclass(frozen=True)
class SpaceFiles:
    """The location of a result's maps, transforms and figure for one template.

    Attributes
    ----------
    scan
        The native result.
    template
        The ``space`` label.
    resolutions
        The ``res`` labels, with "" for files that have none.
    """

    scan: ScanFiles
    template: str
    resolutions: tuple[str, ...]

    @classmethod
    def find_all(cls, scan: ScanFiles) -> list[SpaceFiles]:
        """Find every set that has a sidecar, whether or not it is damaged."""
        pattern = f"{glob.escape(scan.stem)}_from-{scan.contrast}_to-*_mode-image_xfm.json"
        return [
            cls(scan, sidecar["Template"], tuple(sidecar["Resolutions"]))
            for sidecar in map(read_own_sidecar, sorted(scan.directory.glob(pattern)))
            if sidecar
        ]

    def get_path(self, name: str, resolution: str, extension: str = ".nii.gz") -> Path:
        """Return the path of a map in ``SPACE_MAPS``, or of its ``.json``."""
        space = f"{self.template}_res-{resolution}" if resolution else self.template
        suffix = SPACE_MAPS[name].suffix.format(contrast=self.scan.contrast)
        return self.scan.directory / f"{self.scan.stem}_space-{space}_{suffix}{extension}"

    @property
    def forward(self) -> Path:
        """The transform that resamples a native image to the template."""
        return self._get_transform_path(self.scan.contrast, self.template)

    @property
    def reverse(self) -> Path:
        """The transform that resamples an image in the template's space to the scan."""
        return self._get_transform_path(self.template, self.scan.contrast)

    @property
    def sidecar_path(self) -> Path:
        """The sidecar with the registration's measures and provenance."""
        return self.forward.with_suffix(".json")

    @property
    def figure(self) -> Path:
        """The figure of the registration."""
        name = f"{self.scan.stem}_space-{self.template}_overlay.jpg"
        return get_figure_directory(self.scan.directory) / name

    @property
    def file_set(self) -> DerivedFiles:
        return DerivedFiles(self.sidecar_path, (self.scan,))

    def _get_transform_path(self, source: str, target: str) -> Path:
        return self.scan.directory / f"{self.scan.stem}_from-{source}_to-{target}_mode-image_xfm.h5"
