"""Discovery: which files of a BIDS dataset are segmented."""

import pytest

from brainseg_bids.errors import NoMatchError
from tests.bids.discovery import find_inputs, find_skip_reasons


def test_every_t1w_is_a_scan_with_all_its_entities(make_dataset):
    stems = [
        "sub-1_ses-a_run-01", "sub-1_ses-a_run-02", "sub-1_ses-b_acq-fast_ce-gad_rec-norm",
        "sub-2_echo-1", "sub-2_echo-2", "sub-3_part-mag",
    ]  # fmt: skip
    root = make_dataset(*(f"{stem}_T1w" for stem in stems), "sub-3_part-phase_T1w", "sub-3_T2w")
    (root / "sub-3/anat/._sub-3_T1w.nii.gz").touch()
    assert find_inputs(root) == {stem: {"t1w": f"{stem}_T1w"} for stem in stems}


@pytest.mark.parametrize("parent", ["pet", "func/eeg", "sub-9/ses-x", "a_acq-b_run-3", "[x] .y"])
def test_directories_above_the_dataset_are_irrelevant(parent, make_dataset):
    root = make_dataset("sub-1_T1w", directory=f"{parent}/bids")
    conditions = {"datatype": "anat", "subject": "1", "session": None, "acquisition": None}
    for filters in ({}, {"t1w": conditions}):
        assert find_inputs(root, filters=filters) == {"sub-1": {"t1w": "sub-1_T1w"}}


def test_participants_and_sessions_are_selected_by_label(make_dataset):
    root = make_dataset("sub-1_ses-a_T1w", "sub-1_ses-b_T1w", "sub-10_T1w", "sub-2_angio")
    assert list(find_inputs(root, participants=("10",))) == ["sub-10"]
    assert list(find_inputs(root, sessions=("a",))) == ["sub-1_ses-a"]
    for selection in ({"participants": ("3",)}, {"sessions": ("a", "c")}):
        with pytest.raises(NoMatchError):
            find_inputs(root, **selection)
    with pytest.raises(NoMatchError, match="only sub-2_angio"):
        find_inputs(root, participants=("1", "2"))


def test_sessions_without_a_usable_scan_are_listed_with_the_reason(make_dataset):
    root = make_dataset(
        "sub-1_ses-a_T1w", "sub-1_ses-b_part-phase_T1w", "sub-2_T1", "sub-3_T1w",
        "sub-4_acq-x_T1w", "sub-4_T2w",
    )  # fmt: skip
    (root / "sub-5/func").mkdir(parents=True)
    (root / ".bidsignore").write_text("sub-3/\n")
    (root / "participants.tsv").write_text("participant_id\nsub-1\nsub-6\n")
    (root / "sub-1/sub-1_sessions.tsv").write_text("session_id\nses-a\nses-c\n")
    no_image = "it has no T1w, UNIT1, T2w, FLAIR or PDw magnitude image in NIfTI, only"
    assert find_skip_reasons(root, filters={"t1w": {"acquisition": None}}) == {
        "sub-1_ses-b": f"{no_image} sub-1_ses-b_part-phase_T1w.nii.gz",
        "sub-1_ses-c": "it is listed in its sessions.tsv, but has no directory",
        "sub-2": f"{no_image} sub-2_T1.nii.gz",
        "sub-3": ".bidsignore lists sub-3_T1w.nii.gz",
        "sub-4": "the filter file excludes sub-4_acq-x_T1w.nii.gz",
        "sub-5": "it has no anat directory",
        "sub-6": "it is listed in participants.tsv, but has no directory",
    }
    assert find_skip_reasons(root, sessions=("a",)) == {}


def test_a_misnamed_or_duplicate_scan_gets_an_error(make_dataset):
    root = make_dataset("sub-1_T1w", "sub-2_run-1_acq-x_T1w", "sub-3_T1w")
    (root / "sub-3/anat/sub-3_T1w.nii").touch()
    scans = find_inputs(root)
    assert "not a valid BIDS name" in scans["sub-2_run-1_acq-x"]
    assert "same entities" in scans["sub-3"]
    assert "t1w" in find_inputs(root, validate=False)["sub-2_run-1_acq-x"]
