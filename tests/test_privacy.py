from pathlib import Path

import pytest

from brainseg_bids.privacy import redact_command, redact_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/jane doe/a_T1w.nii.gz: empty", "a_T1w.nii.gz: empty"),
        ("Permission denied: '/home/jane'", "Permission denied: 'PATH'"),
        (r"C:\Users\jane\x.nii and ~jane/y.nii", "x.nii and y.nii"),
        ('File "/home/jane/lib/tasks.py", line 3', 'File "tasks.py", line 3'),
        ("/data/bids/sub-01/anat/x.nii: empty", "sub-01/anat/x.nii: empty"),
        ("GM/WM is 1 / 2, see https://a.org/b", "GM/WM is 1 / 2, see https://a.org/b"),
    ],
)
def test_redact_paths(text, expected):
    assert redact_paths(text, [Path("/data/bids")]) == expected


def test_redact_command():
    words = ["/home/jane/bin/app", "jane", "../jane", "-w/jane", "--model=/jane", "--set", "beta=3"]
    actual = redact_command(words, [Path("jane").absolute()])
    assert actual == "app PATH PATH -wPATH --model=PATH --set beta=3"
