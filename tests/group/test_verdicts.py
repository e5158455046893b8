"""The group level's rows for failed, missing, replaced, damaged and rated results."""

from brainseg_bids.cli import app
from tests.helpers import write_dataset


def test_failed_and_missing_scans_have_a_row_without_numbers(synthetic):
    synthetic.add_result("sub-1", Scanner={"MagneticFieldStrength": 3})
    synthetic.add_result("sub-2")
    synthetic.add_failure("sub-2", "out of memory")
    synthetic.add_raw("sub-10")
    table = synthetic.run_group_level()
    assert list(table.verdict.items()) == [
        ("sub-1", "pass"),
        ("sub-2", "failed"),
        ("sub-10", "missing"),
    ]
    assert list(table.field_strength) == ["3", "n/a", "n/a"]
    assert list(table.gm_ml[1:]) == ["n/a", "n/a"]
    assert table.reasons["sub-2"].startswith("out of memory")


def test_a_study_in_which_every_scan_failed_has_a_page(synthetic):
    synthetic.add_failure("sub-1", "not a T1w")
    assert list(synthetic.run_group_level().verdict) == ["failed"]
    assert "not a T1w" in synthetic.read_page()


def test_participants_and_sessions_without_a_scan_are_listed(synthetic, capsys):
    synthetic.add_result("sub-1_ses-a")
    write_dataset(synthetic.bids, {"sub-1_ses-b_angio.nii.gz": b""})
    (synthetic.bids / "participants.tsv").write_text("participant_id\tage\nsub-1\t20\nsub-2\t30\n")
    table = synthetic.run_group_level()
    assert dict(table.verdict) == {
        "sub-1_ses-a": "pass",
        "sub-1_ses-b": "skipped",
        "sub-2": "skipped",
    }
    assert table.age["sub-2"] == "30"
    stderr = capsys.readouterr().err
    for stem in "sub-1_ses-b", "sub-2":
        assert f"{stem} ({table.reasons[stem]})" in stderr
        assert f'data-scan="{stem}"' in synthetic.read_page()


def test_replaced_scans_and_damaged_results_do_not_pass(synthetic):
    results = [synthetic.add_result(f"sub-{subject}") for subject in range(6)]
    write_dataset(synthetic.bids, {"sub-1_T1w.nii.gz": b"an image".upper()})
    results[2].get_path("dseg", ".tsv").unlink()
    for path in results[3].get_path("gm"), results[4].sidecar_path:
        content = path.read_bytes()
        # The file is a hard link to the template's
        path.unlink()
        path.write_bytes(content[: len(content) // 2])
    write_dataset(synthetic.bids, {"sub-5_T1w.nii.gz": b"an image"})
    table = synthetic.run_group_level()
    assert list(table.verdict) == ["pass", "missing", "check", "check", "missing", "pass"]
    assert table.gm_ml["sub-1"] == "n/a"
    assert "sub-1_T1w.nii.gz has been replaced" in table.reasons["sub-1"]
    assert "sub-2_dseg.tsv is missing" in table.reasons["sub-2"]
    assert "sub-3_label-GM_probseg.nii.gz is truncated" in table.reasons["sub-3"]


def test_a_replaced_secondary_contrast_does_not_pass(synthetic):
    sources = [f"bids:raw:sub-1/anat/sub-1_{suffix}.nii.gz" for suffix in ("T1w", "T2w")]
    synthetic.add_result("sub-1", recipe={"Uses": ["t1w", "t2w"]}, Sources=sources)
    synthetic.add_raw("sub-1", "T2w")
    assert list(synthetic.run_group_level().verdict) == ["pass"]
    write_dataset(synthetic.bids, {"sub-1_T2w.nii.gz": b"another image"})
    assert "sub-1_T2w.nii.gz has been replaced" in synthetic.run_group_level().reasons["sub-1"]


def test_a_copy_without_any_image_passes(synthetic):
    for path in list(synthetic.add_result("sub-1").directory.glob("*.nii.gz")):
        path.unlink()
    assert list(synthetic.run_group_level().verdict) == ["pass"]


def test_exported_ratings_become_a_column(synthetic, tmp_path, capsys):
    for subject in "123":
        synthetic.add_result(f"sub-{subject}")
    hashes = synthetic.run_group_level().result
    header = "scan\tverdict\trating\tresult\r\n"
    first, second = tmp_path / "first.tsv", tmp_path / "second.tsv"
    rows = f"sub-1\tpass\tAccept \t{hashes['sub-1']}\r\nsub-3\tpass\treject\th0\r\n"
    first.write_text(header + rows, encoding="utf-8-sig")
    rows = f"sub-1\tpass\tn/a\t{hashes['sub-1']}\nsub-2\tpass\treject\t{hashes['sub-2']}\n"
    second.write_text(header + rows)
    table = synthetic.run_group_level("--ratings", first, second)
    assert list(table.rating) == ["accept", "reject", "n/a"]
    assert list(synthetic.read_table("structures").rating) == list(table.rating)
    assert "another result of the scan: sub-3." in capsys.readouterr().err
    for text, cause in [
        (header + rows.replace("n/a", "reject"), "rates it accept"),
        (header + rows.replace("n/a", "maybe"), "line 2 has the rating 'maybe'"),
        ("scan\trating\nsub-1\taccept\n", "no column result"),
    ]:
        second.write_text(text)
        assert app.main([*synthetic.group_command, "--ratings", str(first), str(second)]) == 65
        assert cause in capsys.readouterr().err
