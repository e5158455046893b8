"""Comparisons at the group level: outliers, pooling groups and baselines."""

import shutil

from brainseg_bids.bids.inputs import Query
from brainseg_bids.derivatives.sidecar import compute_result_hash
from brainseg_bids.group.study import Study
from brainseg_bids.reports import write_participant_report


def find_baselines(synthetic, ratings=None):
    study = Study.from_dataset(
        synthetic.output, Query(synthetic.bids, validate=False), ratings or {}
    )
    return {stem: item.baseline.stem for stem, item in study.follow_ups.items() if item.baseline}


def test_outliers_are_found_within_a_recipe_and_a_mixture_is_flagged(synthetic, capsys):
    for subject, gm in enumerate([600, 601, 602, 603, 604, 605, 606, 607, 608, 630, 750]):
        synthetic.add_result(f"sub-{subject}", {"GM": gm})
    synthetic.add_result("sub-other", {"GM": 900}, recipe={"Method": "unet"})
    table = synthetic.run_group_level()
    assert dict(table.outlier_in[table.outlier_in != "n/a"]) == {"sub-10": "gm_ml"}
    assert table.recipe.nunique() == 2
    warning = capsys.readouterr().err.removeprefix("warning: ").strip()
    assert "not comparable" in warning
    assert "method unet" in warning
    assert warning in synthetic.read_page()


def test_outliers_allow_for_the_participants_columns(synthetic):
    rows = ["participant_id\tAge\tsite"]
    for index in range(40):
        age, site = 20 + 1.5 * index, "b" if index % 5 == 0 else "a"
        gm = (800 - 4 * age + index % 3) * (1.3 if site == "b" else 1)
        # The volume of a young participant, in the oldest
        synthetic.add_result(f"sub-{index}", {"GM": 700 if index == 39 else gm})
        rows.append(f"sub-{index}\t{age}\t{site}")
    (synthetic.bids / "participants.tsv").write_text("\n".join(rows))
    table = synthetic.run_group_level()
    assert dict(table.outlier_in[table.outlier_in != "n/a"]) == {"sub-39": "gm_ml"}
    assert "usual for the same age, site" in synthetic.read_page()


def test_a_report_says_whether_its_scan_is_an_outlier(synthetic):
    for subject in range(9):
        synthetic.add_result(f"sub-{subject}", {"GM": 600 if subject else 900})
    write_participant_report(synthetic.output, "0")
    original = synthetic.read_page("sub-0")
    synthetic.run_group_level()
    annotated = synthetic.read_page("sub-0")
    assert "Outlier in GM: 900 mL; usual in the study: 600 mL." in annotated
    write_participant_report(synthetic.output, "0")
    assert synthetic.read_page("sub-0") == annotated
    synthetic.run_group_level("--participant-label", "0")
    assert synthetic.read_page("sub-0") == original


def test_contrasts_and_stripped_scans_are_not_pooled(synthetic, capsys):
    for subject in range(8):
        synthetic.add_result(f"sub-{subject}_ses-1")
    synthetic.add_result("sub-0_ses-2", {"CSF": 50}, Stripped=True)
    synthetic.add_result("sub-1_ses-2", {"GM": 300}, Contrast="FLAIR")
    table = synthetic.run_group_level()
    assert table.image_contrast["sub-1_ses-2"] == "FLAIR"
    assert list(table.skull_stripped[:2]) == ["false", "true"]
    assert table.pooling_group.nunique() == 3
    assert set(table.outlier_in) == {"n/a"}
    assert find_baselines(synthetic) == {}
    warning = capsys.readouterr().err
    assert "from a FLAIR, not a T1w" in warning
    assert "from skull-stripped images" in warning


def test_the_baseline_is_the_first_comparable_complete_scan(synthetic):
    synthetic.add_result("sub-1_ses-1", Incomplete=True)
    synthetic.add_result("sub-1_ses-2")
    synthetic.add_result("sub-1_ses-10")
    synthetic.add_result("sub-1_ses-11_acq-fast")
    synthetic.add_result("sub-1_ses-12", recipe={"Method": "unet"})
    synthetic.add_result("sub-1_ses-13", Incomplete=True)
    assert find_baselines(synthetic) == {"sub-1_ses-10": "sub-1_ses-2"}


def test_sessions_are_ordered_by_the_raw_tables_or_not_at_all(synthetic, capsys):
    for subject in "1234":
        for session in "pre", "post":
            synthetic.add_result(f"sub-{subject}_ses-{session}")
    tables = {
        "participants.tsv": "participant_id\tage\n1\t20\n2\t20\n3\t20\n4\t20\n",
        "sub-1/sub-1_sessions.tsv": "session_id\tacq_time\npost\t2021-01-01\npre\t2020-01-01\n",
        "sub-2/sub-2_sessions.tsv": "session_id\tage\nses-post\t10\nses-pre\t9\n",
        # The participant's age says nothing about ses-post
        "sub-4/sub-4_sessions.tsv": "session_id\tage\nses-post\tn/a\nses-pre\t21\n",
    }
    for session, year in ("pre", 2020), ("post", 2021):
        tables[f"sub-3/ses-{session}/sub-3_ses-{session}_scans.tsv"] = (
            f"filename\tacq_time\nanat/sub-3_ses-{session}_T1w.nii.gz\t{year}-01-01T10:00:00\n"
        )
    for name, text in tables.items():
        (synthetic.bids / name).write_text(text)
    assert find_baselines(synthetic) == {f"sub-{n}_ses-post": f"sub-{n}_ses-pre" for n in "123"}
    assert list(synthetic.run_group_level().age[2:4]) == ["10", "9"]
    (warning,) = capsys.readouterr().err.splitlines()
    assert "order of the sessions is not known" in warning
    assert ": sub-4 (" in warning


def test_a_negative_age_is_unknown_and_does_not_order_sessions(synthetic, capsys):
    for session in "12":
        synthetic.add_result(f"sub-1_ses-{session}")
    table = "session_id\tage\nses-1\t70\nses-2\t-999\n"
    (synthetic.bids / "sub-1/sub-1_sessions.tsv").write_text(table)
    assert find_baselines(synthetic) == {"sub-1_ses-2": "sub-1_ses-1"}
    synthetic.run_group_level()
    assert "not drawn: -999." in capsys.readouterr().err


def test_a_rejected_or_deleted_scan_is_no_baseline(synthetic):
    first, *_ = (synthetic.add_result(f"sub-1_ses-{session}") for session in "123")
    ratings = {(first.stem, compute_result_hash(first.read_sidecar())): "reject"}
    assert find_baselines(synthetic, ratings) == {"sub-1_ses-3": "sub-1_ses-2"}
    shutil.rmtree(synthetic.bids / "sub-1/ses-1")
    assert find_baselines(synthetic) == {"sub-1_ses-3": "sub-1_ses-2"}


def test_an_unreadable_time_is_named(synthetic, capsys):
    for session in "12":
        synthetic.add_result(f"sub-1_ses-{session}")
    table = "Session_ID\tAcq_Time\nses-1\t31/03/2021\nses-2\t2022-03-31\n"
    (synthetic.bids / "sub-1/sub-1_sessions.tsv").write_text(table)
    synthetic.run_group_level()
    assert "31/03/2021 (sub-1)" in capsys.readouterr().err
