"""Runs of the real commands in which a few voxels take the place of the segmentation."""

import nibabel as nb
import numpy as np

from brainseg_bids.api import Job, Segmentation, saving
from brainseg_bids.cli import participant
from brainseg_bids.derivatives.maps import NATIVE_MAPS
from brainseg_bids.labels import Region
from brainseg_bids.pipeline.metadata import merge_metadata
from brainseg_bids.settings import Settings
from brainseg_bids.structures import STRUCTURES


def make_scan(value):
    """Make a small image. Its fake GM volume in mL is ``value``."""
    image = nb.Nifti1Image(np.full((24, 24, 24), value, np.int16), np.diag([5.0, 5, 5, 1]))
    image.header.set_xyzt_units("mm")
    image.set_qform(image.affine, 1)
    return image


def install_fake_segmentation(monkeypatch, **metadata):
    """Replace the segmentation and the reports. Forked workers inherit the replacement."""

    def run_job(job, thread_count, on_stage=None):
        value = float(nb.load(job.inputs["t1w"]).dataobj[0, 0, 0])
        facts = {
            "Provenance": job.build_provenance(),
            "Contrast": job.settings.contrast,
            "Volumes": {"GM": value, "WM": 2.0, "CSF": 3.0, "WMH": 0.5, "Lesion": None},
            "RegionVolumes": {region.label: 1.0 for region in Region},
            "StructureVolumes": {item.key: float(item.label) for item in STRUCTURES},
            "Incomplete": False,
            "Quality": {},
        }
        maps = {name: make_scan(value) for name in NATIVE_MAPS}
        return Segmentation(
            maps,
            merge_metadata(job.metadata, facts | metadata),
            job.stem,
            tuple(map(str, job.inputs.values())),
        )

    def resolve_any_contrast(method, changes, model, supplied, contrast="T1w"):
        # No network runs, so one file serves for the hash of every contrast's model
        return Settings(method, model=str(Settings().get_network_path("tissue")), contrast=contrast)

    monkeypatch.setattr(Job, "run", run_job)
    monkeypatch.setattr(participant, "resolve_settings", resolve_any_contrast)
    monkeypatch.setattr(participant, "write_participant_report", lambda output, subject: "")
    monkeypatch.setattr(saving, "write_scan_figures", lambda *arguments: None)
