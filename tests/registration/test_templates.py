"""Space names, and sharing of the TemplateFlow cache."""

import errno
import os
import stat

import nibabel as nb
import numpy as np
import pytest

from brainseg_bids.errors import UsageError
from brainseg_bids.registration.templates import fetch_templates


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A TemplateFlow home in which MNI152Lin and fsaverage both have volumes."""
    image = nb.Nifti1Image(
        np.random.default_rng(0).random((40, 40, 40), np.float32), np.diag([3, 3, 3, 1])
    )
    for name in ("MNI152Lin", "fsaverage"):
        (directory := tmp_path / f"tpl-{name}").mkdir()
        for ending in ("T1w", "desc-brain_mask"):
            nb.save(image, directory / f"tpl-{name}_res-01_{ending}.nii.gz")
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    "space", ["fsaverage", "fsaverage5", "fsaverage:den-10k", "fsnative", "fsLR", "onavg"]
)
def test_a_surface_space_is_refused(space, cache):
    with pytest.raises(UsageError, match="is a surface space"):
        fetch_templates([space])


def test_the_lock_is_writable_by_other_users(cache):
    previous_umask = os.umask(0o077)
    try:
        fetch_templates(["MNI152Lin"])
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((cache / ".brainseg.lock").stat().st_mode) == 0o666


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EROFS])
def test_a_lock_that_cannot_be_opened_does_not_block_the_cache(error_number, cache, monkeypatch):
    (cache / ".brainseg.lock").touch()
    original_open = os.open

    # File modes do not restrict root, as which CI runs
    def open_unless_lock(path, *arguments, **options):
        if str(path).endswith(".brainseg.lock"):
            raise OSError(error_number, os.strerror(error_number))
        return original_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", open_unless_lock)
    assert [template.label for template in fetch_templates(["MNI152Lin"])] == ["MNI152Lin"]
