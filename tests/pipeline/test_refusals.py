"""What is not a whole-brain T1w fails with its cause."""

import csv

import nibabel as nb
import numpy as np
import pytest
from scipy import ndimage

from brainseg_bids import InputError, segment
from brainseg_bids.settings import Settings
from tests.helpers import load_voxels, make_like_image


@pytest.mark.slow
def test_a_bold_volume(anatomy):
    brain = np.tensordot([1.2, 1, 1.5], anatomy.fractions, 1)
    coarse = ndimage.gaussian_filter(brain, 1.5)[::3, ::3, ::3]
    coarse += np.random.default_rng(0).rayleigh(0.02, coarse.shape)
    with pytest.raises(InputError, match="T1-weighted"):
        segment(nb.Nifti1Image(coarse, np.diag([3, 3, 3, 1])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (np.zeros_like, "empty"),
        (lambda v: np.full(v.shape, np.nan), "empty"),
        (lambda v: np.random.default_rng(0).rayleigh(size=v.shape), "no brain was found"),
        (lambda v: v[:, :, 35:55], "slab"),
        (lambda v: v[:, :, 40:41], "single slice"),
        (lambda v: v[:, :, 40], "single slice"),
        (lambda v: np.stack([v, v], -1), "4D"),
        (lambda v: v + 1j, "complex"),
        (lambda v: (v - v[v > v.mean()].mean()) / v.std(), "standardized"),
        (lambda v: (v - v.mean()) / v.std(), "standardized"),
        (lambda v: (v - v[v > 0].mean()) * (v > 0), "standardized"),
        (lambda v: 2 * v / v.max() - 1, "standardized"),
    ],
)
def test_a_corrupted_head_is_refused(corrupt, cause, head):
    with pytest.raises(InputError, match=cause):
        segment(nb.Nifti1Image(corrupt(load_voxels(head).astype(float)), head.affine))


@pytest.mark.slow
@pytest.mark.parametrize("cut", ["cropped", "zeroed"])
def test_a_cut_brain_is_marked_incomplete(cut, head, result, tmp_path):
    image = head.slicer[:, :, :68]
    if cut == "zeroed":
        image = make_like_image(np.pad(load_voxels(image), [(0, 0), (0, 0), (0, 22)]), head)
    actual = segment(image)
    assert actual.incomplete
    assert not result.incomplete
    files = actual.save(tmp_path)
    for name in "dseg", "regions":
        rows = csv.DictReader(files.get_path(name, ".tsv").read_text().splitlines(), delimiter="\t")
        assert {row["incomplete"] for row in rows} == {"true"}


def test_a_mask_on_another_grid_names_both(head, result):
    with pytest.raises(InputError, match=r"89x108x90.*is not the scan's.*90x108x90"):
        segment(head, mask=result.mask.slicer[1:])


def test_an_empty_mask(head):
    with pytest.raises(InputError, match="too little for a brain"):
        segment(head, mask=make_like_image(np.zeros_like(load_voxels(head)), head))


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"", b"not a model", "mask"])
def test_a_foreign_model(content, head, tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(
        Settings().get_network_path("mask").read_bytes() if content == "mask" else content
    )
    with pytest.raises(InputError, match="not a tissue network"):
        segment(head, model=model)
