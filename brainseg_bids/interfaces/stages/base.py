"""Base classes of the stage interfaces.

Images travel as uncompressed NIfTI files, and everything else as plain values.
"""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from nipype.interfaces.base import SimpleInterface, TraitedSpec

from brainseg_bids.image.grids import Image
from brainseg_bids.interfaces.specs import make_metadata_trait
from brainseg_bids.methods import OPTIONAL_INPUTS, resolve_settings
from brainseg_bids.pipeline import Stage

# Passed to the stages as paths, because the stages validate them
_USER_FILES = ("t1w", *OPTIONAL_INPUTS)
# By class name
STAGE_INTERFACES: dict[str, type[StageInterface]] = {}


def load_image(path: str) -> Image:
    """Load into memory an image that an earlier node wrote."""
    image = Image.from_filename(path)
    return Image(np.asarray(image.dataobj), image.affine, image.header)


class StageOutputSpec(TraitedSpec):
    facts = make_metadata_trait()


class StageInterface(SimpleInterface):
    """Run the stage ``stage_name``, whose image inputs and outputs are traits of the same names."""

    stage_name: ClassVar[str]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A user's subclass must not replace the package's interface in init_brainseg_wf
        if cls.__module__.startswith(f"{__package__}"):
            STAGE_INTERFACES[cls.__name__] = cls

    @property
    def stage(self) -> Stage:
        """The stage, imported on first use so that a method loads only its own dependencies."""
        return Stage.from_name(self.stage_name)

    def _run_interface(self, runtime: Any) -> Any:
        trait_values = self.inputs.get_traitsfree()
        values = {
            name: trait_values[name] if name in _USER_FILES else load_image(trait_values[name])
            for name in self.stage.image_inputs
            if name in trait_values
        }
        values["settings"] = resolve_settings(
            trait_values["method"],
            trait_values["settings"],
            trait_values.get("model"),
            contrast=trait_values["contrast"],
        )
        results = self.stage.run(
            values | {"threads": trait_values["num_threads"], "facts": trait_values["facts"]}
        )
        self._results["facts"] = results.pop("facts")
        for name, image in results.items():
            if image is not None:
                self._results[name] = str(Path(runtime.cwd, f"{name}.nii"))
                # nibabel's own save leaves its file open when the disk is full
                with open(self._results[name], "wb") as file:
                    image.to_stream(file)
        return runtime
