"""Interfaces that take several scans of one subject."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, SimpleInterface, TraitedSpec, traits

from brainseg_bids.api.run_average import average_run_files
from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.derivatives.sidecar import read_result_sidecar
from brainseg_bids.errors import InputError
from brainseg_bids.interfaces.specs import JobInputSpec, make_metadata_trait
from brainseg_bids.outputs.longitudinal.files import LongitudinalFiles
from brainseg_bids.outputs.longitudinal.step import Series
from brainseg_bids.pipeline.metadata import merge_metadata
from brainseg_bids.settings import DEFAULT_CONTRAST, PRIMARY_CONTRASTS


class AverageRunsInputSpec(JobInputSpec):
    runs = traits.List(
        File(exists=True), minlen=2, mandatory=True, desc="The runs of one acquisition."
    )
    contrast = traits.Enum(
        DEFAULT_CONTRAST, list(PRIMARY_CONTRASTS), usedefault=True, desc="Their contrast."
    )


class AverageRunsOutputSpec(TraitedSpec):
    t1w = File(exists=True, desc="The average, with the first run's grid and file name.")
    facts = make_metadata_trait()


class AverageRuns(SimpleInterface):
    """Align the runs of one acquisition rigidly, and average them."""

    input_spec = AverageRunsInputSpec
    output_spec = AverageRunsOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        image, metadata = average_run_files(self.inputs.runs, self.inputs.contrast)
        # The pipeline reads entities such as ce from the name. The runs may lie in runtime.cwd
        path = Path(runtime.cwd, "average", Path(self.inputs.runs[0]).name)
        path.parent.mkdir(exist_ok=True)
        image.to_filename(path)
        self._results.update(t1w=str(path), facts=merge_metadata(self.inputs.facts, metadata))
        return runtime


class MeasureVisitsInputSpec(JobInputSpec):
    dseg = traits.List(
        File(exists=True),
        minlen=2,
        mandatory=True,
        desc="Each visit's <src>_dseg.nii.gz, beside the other files of its result.",
    )
    files = traits.List(desc="Segment's files. The connection keeps Nipype from deleting them.")
    correct_scale = traits.Enum(
        None,
        True,
        False,
        usedefault=True,
        desc="Remove differences in head size: true for adults, false for children. By default "
        "one that could be growth is kept, with a warning.",
    )


class MeasureVisitsOutputSpec(TraitedSpec):
    template = File(exists=True, desc="The mean of the visits. Undefined if under two are usable.")
    aligned = traits.List(File(exists=True), desc="The included visits on the template's grid.")
    transforms = traits.List(File(exists=True), desc="The ITK transform of each included visit.")
    volumes = File(exists=True, desc="A table of each included visit's volumes.")
    facts = traits.Dict(desc="Visits (the volumes, by name), Excluded and Warnings.")


class MeasureVisits(SimpleInterface):
    """Measure one subject's finished results together, as ``--longitudinal`` does."""

    input_spec = MeasureVisitsInputSpec
    output_spec = MeasureVisitsOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        results = [_locate_result(Path(path)) for path in self.inputs.dseg]
        if len(contrasts := sorted({files.contrast for files in results})) > 1:
            raise InputError(f"the visits have the contrasts {contrasts}; expected one contrast")
        sources = {files.stem: files for files in results}
        if len(sources) < len(results):
            sources = {f"visit-{i}_{files.stem}": files for i, files in enumerate(results, start=1)}
        files = LongitudinalFiles(Path(runtime.cwd), "subject", contrasts[0])
        metadata = Series(files, sources, {}, self.inputs.correct_scale).write(
            self.inputs.num_threads
        )
        self._results["facts"] = merge_metadata(self.inputs.facts, metadata)
        if names := metadata["Visits"]:
            self._results.update(
                template=str(files.template_path),
                volumes=str(files.table_path),
                aligned=[str(files.get_visit_path(name, "aligned")) for name in names],
                transforms=[str(files.get_visit_path(name, "transform")) for name in names],
            )
        return runtime


def _locate_result(dseg_path: Path) -> ScanFiles:
    stem = dseg_path.name.removesuffix("_dseg.nii.gz")
    if not (sidecar := read_result_sidecar(ScanFiles(dseg_path.parent, stem).sidecar_path)):
        raise InputError("not the dseg of a result from Segment or brainseg-bids", dseg_path)
    return ScanFiles(dseg_path.parent, stem, sidecar["Contrast"])
