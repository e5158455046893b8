"""Heads and results that many tests share. All come from the demo head."""

import nibabel as nb
import numpy as np
import pytest
from hypothesis import settings

from brainseg_bids import segment
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.cli import app
from brainseg_bids.synthesis.phantom import Anatomy
from tests.helpers import write_dataset

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def head():
    """The demo head in 2 mm blocks, shrunk to a child's size so that it is segmented quickly."""
    voxels = np.asarray(nb.load(DEMO_HEAD).dataobj, np.float32)[:180, :216, :180]
    blocks = voxels.reshape(90, 2, 108, 2, 90, 2).sum(axis=(1, 3, 5)).astype(np.int16)
    affine = nb.affines.from_matvec(1.625 * np.eye(3), [-72, -100, -58])
    image = nb.Nifti1Image(blocks, affine)
    image.set_qform(affine, 1)
    image.set_sform(affine, 1)
    image.header.set_xyzt_units("mm")
    return image


@pytest.fixture(scope="session")
def result(head):
    return segment(head)


@pytest.fixture(scope="session")
def demo_result():
    return segment(DEMO_HEAD)


@pytest.fixture(scope="session")
def study(head, tmp_path_factory):
    """A directory with bids/ and, from the BIDS-App, out/. Copy it before changing it."""
    root = tmp_path_factory.mktemp("study")
    write_dataset(root / "bids", {"sub-01_T1w.nii.gz": head, "sub-02_ses-a_run-01_T1w.nii": head})
    assert app.main([str(root / "bids"), str(root / "out"), "participant"]) == 0
    return root


@pytest.fixture(scope="session")
def anatomy(result):
    """The snapshot phantom: its true fractions come from our own result for the small head."""
    return Anatomy.from_labels(result.regions)
