"""A study of analytic FLAIRs, which the real commands process after a fake segmentation."""

import nibabel as nb

from brainseg_bids.api import Job, Segmentation
from brainseg_bids.labels import FLAIR_LESIONS_NOTE
from brainseg_bids.pipeline.metadata import merge_metadata
from brainseg_bids.pipeline.stages.apply_edits import apply_edits
from brainseg_bids.structures import STRUCTURES
from tests.fake_runs import make_scan
from tests.helpers import load_voxels, write_dataset
from tests.lesions.flairs import make_flair_maps

SPACING_MM = 2.0
PERIVENTRICULAR, DEEP, LATER = ((0, 11, 0), 5), ((-18, 0, 0), 4), ((0, -18, 6), 5)
# The labels are not in the order of time
LESIONS = {
    "start": [PERIVENTRICULAR, DEEP],
    "rescan": [PERIVENTRICULAR, DEEP],
    "end": [PERIVENTRICULAR, LATER],
}


def write_lesion_study(root):
    """Write sub-1, with the sessions of ``LESIONS``. Each raw image holds only its number."""
    files = {f"sub-1_ses-{s}_FLAIR.nii.gz": make_scan(n) for n, s in enumerate(LESIONS, 1)}
    write_dataset(root / "bids", files)
    rows = (f"ses-{name}\t202{index}-03-01T09:00:00\n" for index, name in enumerate(LESIONS))
    (root / "bids/sub-1/sub-1_sessions.tsv").write_text("session_id\tacq_time\n" + "".join(rows))


def run_analytic_job(job, thread_count, on_stage=None):
    """Take the place of ``Job.run``."""
    number = int(nb.load(job.inputs["t1w"]).dataobj[0, 0, 0])
    maps = make_flair_maps(number, list(LESIONS.values())[number - 1], spacing_mm=SPACING_MM)
    metadata = {"Provenance": job.build_provenance(), "Contrast": job.settings.contrast}
    if "flair" in job.inputs:
        maps["aligned_flair"], metadata["Notes"] = maps["preproc"], [FLAIR_LESIONS_NOTE]
        t1w = sum(load_voxels(maps[n]) * x for n, x in {"gm": 70, "wm": 100, "csf": 30}.items())
        maps["preproc"] = nb.Nifti1Image(t1w, maps["wm"].affine)
    if edited_wmh := job.inputs.get("edited_wmh"):
        images = {
            name: maps[name] for name in ("preproc", "dseg", "gm", "wm", "csf", "uncertain", "wmh")
        }
        edited = apply_edits(**images, fractions=maps["dseg"], edited_wmh=edited_wmh)
        maps["wmh"], metadata = edited.wmh, merge_metadata(metadata, edited.facts)
    volumes = {
        name.upper(): round(float(load_voxels(maps[name]).sum()) * SPACING_MM**3 / 1000, 3)
        for name in ("gm", "wm", "csf", "wmh")
    }
    volumes |= {"Brain": volumes["GM"] + volumes["WM"], "Intracranial": None, "Lesion": None}
    metadata |= {
        "Volumes": volumes,
        "StructureVolumes": {item.key: None for item in STRUCTURES},
        "Incomplete": False,
        "Quality": {},
    }
    return Segmentation(maps, metadata, job.stem, tuple(map(str, job.inputs.values())))


def install_analytic_segmentation(monkeypatch):
    monkeypatch.setattr(Job, "run", run_analytic_job)
