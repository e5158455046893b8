"""Ignored files, links, sidecars and directory listings."""

import json
import os
from collections import Counter

import pytest

from brainseg_bids.bids.inputs import Query, discover_scans
from brainseg_bids.errors import InputError
from brainseg_bids.image.reading import read_volume
from tests.bids.discovery import find_inputs


@pytest.mark.parametrize("pattern", ["*_desc-old_*", "sub-*/anat/*old*\r\n", "*T1w*\n!sub-1_T1w*"])
def test_ignored_files_do_not_affect_the_scan_beside_them(pattern, make_dataset):
    root = make_dataset("sub-1_T1w", "sub-1_desc-old_T1w")
    (root / ".bidsignore").write_text(pattern, "utf-8-sig")
    assert find_inputs(root) == {"sub-1": {"t1w": "sub-1_T1w"}}


def test_datalad_links_keep_their_names_and_dangling_ones_name_the_remedy(make_dataset):
    root = make_dataset("sub-1_T1w", "sub-2_T1w")
    (annex := root / ".git/annex").mkdir(parents=True)
    (annex / "KEY1.nii.gz").touch()
    for label in "12":
        (link := root / f"sub-{label}/anat/sub-{label}_T1w.nii.gz").unlink()
        link.symlink_to(f"../../.git/annex/KEY{label}.nii.gz")
    present, dropped = discover_scans(Query(root)).scans
    assert present.inputs == {"t1w": root / "sub-1/anat/sub-1_T1w.nii.gz"}
    with pytest.raises(InputError, match="datalad get"):
        read_volume(dropped.inputs["t1w"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_sidecars_are_decoded_and_inherited(encoding, make_dataset):
    root = make_dataset("sub-1_T1w")
    for name, content in {
        "dataset_description.json": {"Name": "Étude", "BIDSVersion": "1.10.0"},
        "T1w.json": {"InstitutionName": "Zürich", "Manufacturer": "GE", "MagneticFieldStrength": 1},
        "sub-1/anat/sub-1_T1w.json": {"MagneticFieldStrength": 3},
    }.items():
        text = json.dumps(content, indent=1, ensure_ascii=False)
        (root / name).write_text(text, encoding, newline="\r\n")
    (scan,) = discover_scans(Query(root)).scans
    assert scan.metadata["Scanner"] == {"Manufacturer": "GE", "MagneticFieldStrength": 3}


@pytest.mark.parametrize(
    ("text", "expects_warning"),
    [
        ("", False),
        (" \n", False),
        ('{"MagneticFieldStrength": NaN, "Manufacturer": null}', False),
        ('{"a": 1,}', True),
        ("[]", True),
    ],
)
def test_a_sidecar_without_usable_fields_does_not_fail_the_scan(
    text, expects_warning, make_dataset, caplog
):
    root = make_dataset("sub-1_T1w")
    (root / "sub-1/anat/sub-1_T1w.json").write_text(text)
    (scan,) = discover_scans(Query(root)).scans
    assert (scan.error, scan.metadata["Scanner"]) == (None, {})
    assert ("sub-1_T1w.json" in caplog.text) == expects_warning


def test_each_directory_is_listed_once(make_dataset, monkeypatch):
    root = make_dataset(*(f"sub-{n}_ses-{label}_T1w" for n in range(5) for label in "ab"))
    listing_counts = Counter()
    for name in ("listdir", "scandir"):
        original = getattr(os, name)

        def count_listing(path, original=original):
            listing_counts[os.path.normpath(path)] += 1
            return original(path)

        monkeypatch.setattr(os, name, count_listing)
    assert len(find_inputs(root)) == 10
    assert {count for path, count in listing_counts.items() if path.startswith(str(root))} == {1}
