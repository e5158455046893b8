"""The registration of a stored result to one template."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainseg_bids.derivatives.file_sets import Content
from brainseg_bids.derivatives.provenance import SIGNATURE
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import read_derived_sidecar
from brainseg_bids.errors import OutputError
from brainseg_bids.files import format_json
from brainseg_bids.image.grids import Grid, Image
from brainseg_bids.outputs.spaces.files import SPACE_MAPS, SpaceFiles
from brainseg_bids.outputs.steps import Step, count_voxels
from brainseg_bids.registration import REGISTRATION_VERSION
from brainseg_bids.registration.templates import Template

_BYTES_PER_TEMPLATE_VOXEL = 300
_TEMPLATEFLOW_URL = "https://templateflow.s3.amazonaws.com"


@dataclass(frozen=True)
class SpaceStep(Step[ScanFiles]):
    """Writes the maps and transforms of a result in the space of ``template``."""

    template: Template

    @property
    def name(self) -> str:
        return self.template.label.replace("+", "_")

    @property
    def description(self) -> str:
        return f"register to {self.template.label}"

    @property
    def configuration(self) -> dict[str, Any]:
        return {"RegistrationVersion": REGISTRATION_VERSION, "TemplateSHA256": self.template.hashes}

    def get_files(self, files: ScanFiles) -> SpaceFiles:
        return SpaceFiles(files, self.template.label, tuple(self.template.grids))

    def estimate_memory_mb(self, voxel_counts: Sequence[int]) -> int:
        voxel_count = max(map(count_voxels, self.template.grids.values()))
        return voxel_count * _BYTES_PER_TEMPLATE_VOXEL >> 20

    def is_current(self, files: ScanFiles) -> bool:
        space = self.get_files(files)
        if not (sidecar := read_derived_sidecar(space.sidecar_path)):
            return False
        stored, requested = set(sidecar["Resolutions"]), set(space.resolutions)
        if stored <= requested:
            return stored == requested and space.file_set.is_current(self.configuration)
        # The registration's target was the finest stored resolution, which may not be requested
        hashes = {"TemplateSHA256": sidecar["TemplateSHA256"]}
        if requested < stored and space.file_set.is_current(self.configuration | hashes):
            return True
        names = [f"{space.template}{res and f':res-{res}'}" for res in sorted(stored - requested)]
        raise OutputError(
            f"made for {' '.join(names)}; add that to --output-spaces, or give --overwrite",
            space.forward,
        )

    def write(self, files: ScanFiles, work_directory: Path, thread_count: int) -> None:
        # These need the registration extra
        from brainseg_bids.outputs.spaces.figure import render_overlay
        from brainseg_bids.registration.normalization import normalize_to_template

        space, shared = self.get_files(files), files.read_shared_metadata()
        stripping = {"SkullStripped": files.read_result(())[1].get("Stripped", False)}
        result = normalize_to_template(files.get_path, self.template, work_directory, thread_count)
        contents: dict[Path, Content] = {}
        for resolution, images in result.maps.items():
            for name, image in images.items():
                sidecar = self._describe_map(name, resolution, image) | shared
                sidecar |= stripping if name == "preproc" else {}
                contents[space.get_path(name, resolution, ".json")] = format_json(sidecar)
                contents[space.get_path(name, resolution)] = image
        contents[space.figure] = render_overlay(*result.overlay)
        # fMRIPrep needs both transforms, so they are renamed after the maps
        contents |= {space.reverse: result.reverse, space.forward: result.forward}
        header = {"Template": space.template, "Resolutions": space.resolutions}
        metadata = header | shared | result.metadata | stripping | self.configuration
        space.file_set.write(contents, self.configuration, metadata, thread_count)

    def _describe_map(self, name: str, resolution: str, image: Image) -> dict[str, Any]:
        # A sidecar without res also applies to the files with one, so they must agree
        reference = self.template.grids.get("", self.template.grids[resolution])
        depth = 3 if reference.parent.name.startswith("cohort-") else 2
        sidecar = {
            "Description": SPACE_MAPS[name].description,
            "SpatialReference": "/".join([_TEMPLATEFLOW_URL, *reference.parts[-depth:]]),
            **SIGNATURE,
            **SPACE_MAPS[name].sidecar_fields,
        }
        if resolution:
            size = " x ".join(f"{mm:g}" for mm in Grid.from_image(image).spacing)
            sidecar["Resolution"] = f"The template's res-{resolution}: {size} mm."
        return sidecar
