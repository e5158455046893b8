"""The whole job as one interface."""

from dataclasses import replace
from typing import Any

from nipype.interfaces.base import File, SimpleInterface, TraitedSpec, traits

from brainseg_bids.api import Job
from brainseg_bids.bids.cortex import MorphometryFiles
from brainseg_bids.bids.maps import NATIVE_MAPS
from brainseg_bids.interfaces.specs import (
    SMRIPREP_NAMES,
    MethodInputSpec,
    make_facts_trait,
    make_image_trait,
)
from brainseg_bids.labels import Tissue
from brainseg_bids.methods import OPTIONAL_INPUTS, resolve_settings
from brainseg_bids.pipeline.metadata import merge_metadata
from brainseg_bids.postprocessing.morphometry import check_morphometry_supported

_OUTPUTS = SMRIPREP_NAMES | {name: name for name in NATIVE_MAPS}


class SegmentInputSpec(MethodInputSpec):
    t1w = make_image_trait("t1w", mandatory=True)
    morphometry = traits.Bool(False, usedefault=True, desc="Add the parcels and the thickness.")


class SegmentOutputSpec(TraitedSpec):
    t1w_tpms = traits.List(File(exists=True), desc="The fractions of GM, WM and CSF, in order.")
    parcels = make_image_trait("parcels")
    thickness = make_image_trait("thickness")
    # Nipype deletes a node's files unless a connected output names them
    files = traits.List(File(exists=True), desc="Every file of the result.")
    facts = make_facts_trait()


for _name in OPTIONAL_INPUTS:
    SegmentInputSpec.add_class_trait(_name, make_image_trait(_name))
for _name, _map in _OUTPUTS.items():
    SegmentOutputSpec.add_class_trait(_name, make_image_trait(_map))


class Segment(SimpleInterface):
    """Segment one scan in one node. Its files are those of ``brainseg segment``."""

    input_spec = SegmentInputSpec
    output_spec = SegmentOutputSpec

    def _run_interface(self, runtime: Any) -> Any:
        trait_values = self.inputs.get_traitsfree()
        inputs = {
            name: trait_values[name] for name in ("t1w", *OPTIONAL_INPUTS) if name in trait_values
        }
        settings = resolve_settings(
            trait_values["method"],
            trait_values["settings"],
            trait_values.get("model"),
            frozenset(inputs),
            contrast=trait_values["contrast"],
        )
        if trait_values["morphometry"]:
            check_morphometry_supported(settings)
        result = Job(inputs, settings).run(trait_values["num_threads"])
        # The result's files must hold the warnings of an earlier node, such as AverageRuns
        messages = {key: trait_values["facts"].get(key, []) for key in ("Notes", "Warnings")}
        result = replace(result, facts=merge_metadata(messages, result.facts))
        if trait_values["morphometry"]:
            result = result.add_morphometry(trait_values["num_threads"])
        files = result.save(runtime.cwd, threads=trait_values["num_threads"])
        for output, name in _OUTPUTS.items():
            if name in result.maps:
                self._results[output] = str(files.get_path(name))
        self._results["t1w_tpms"] = [self._results[tissue.name.lower()] for tissue in Tissue]
        self._results["files"] = [str(path) for path in files.all_paths if path.exists()]
        self._results["facts"] = trait_values["facts"] | result.facts
        if result.morphometry:
            self._results["facts"] |= result.morphometry.metadata
            for name in "parcels", "thickness":
                if getattr(result, name) is not None:
                    self._results[name] = str(MorphometryFiles(files).get_path(name))
        return runtime
