"""The nodes with which the BIDS-App's graph writes its derivatives."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import SimpleInterface, TraitedSpec, traits

from brainseg_bids.derivatives.maps import NATIVE_MAPS
from brainseg_bids.interfaces.specs import JobInputSpec, make_image_trait
from brainseg_bids.interfaces.stages.base import load_image


class SinkOutputSpec(TraitedSpec):
    done = traits.Bool(desc="True once the files are written.")


class WriteDerivativesInputSpec(JobInputSpec):
    writer = traits.Callable(
        mandatory=True, nohash=True, desc="Called with the maps, the facts and the thread count."
    )


for _name in NATIVE_MAPS:
    WriteDerivativesInputSpec.add_class_trait(_name, make_image_trait(_name))


class WriteDerivatives(SimpleInterface):
    """Write a scan's maps, tables and sidecars under their BIDS names."""

    input_spec = WriteDerivativesInputSpec
    output_spec = SinkOutputSpec
    _always_run = True

    def _run_interface(self, runtime: Any) -> Any:
        inputs = self.inputs.get_traitsfree()
        maps = {name: load_image(inputs[name]) for name in NATIVE_MAPS if name in inputs}
        inputs["writer"](maps, inputs["facts"], inputs["num_threads"])
        self._results["done"] = True
        return runtime


class WriteOptionalOutputInputSpec(JobInputSpec):
    writer = traits.Callable(
        mandatory=True, nohash=True, desc="Called with the work directory and the thread count."
    )
    ready = traits.Bool(desc="Connects this node to the one whose files it reads.")


class WriteOptionalOutput(SimpleInterface):
    """Compute an optional output from a stored result, and write it."""

    input_spec = WriteOptionalOutputInputSpec
    output_spec = SinkOutputSpec
    _always_run = True

    def _run_interface(self, runtime: Any) -> Any:
        self.inputs.writer(Path(runtime.cwd), self.inputs.num_threads)
        self._results["done"] = True
        return runtime
