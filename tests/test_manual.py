"""The manual's examples run as typed."""

import os
import re
import shutil
from pathlib import Path

import pytest

import brainseg_bids
from tests.helpers import run_program
from tests.manual_pages import ROOT, extract_code_blocks, run_page

pytestmark = [pytest.mark.manual, pytest.mark.slow]
PAGES = [
    page
    for page in ["../README", *sorted(path.stem for path in ROOT.glob("docs/*.md"))]
    # These have tests of their own
    if not page.startswith(("architecture", "tutorial-"))
    and extract_code_blocks(page, "sh", "python")
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual") / "demo"
    run_program("brainseg", "demo", directory, check=True)
    return directory


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, demo, tmp_path):
    shutil.copytree(demo, tmp_path / "demo")
    run_page(page, tmp_path)


def test_a_method_can_be_added_as_described(demo, tmp_path):
    package = tmp_path / "brainseg_bids"
    shutil.copytree(Path(brainseg_bids.__file__).parent, package)
    (stage, interface), (row,) = (
        [code for _, code in extract_code_blocks("architecture", language)]
        for language in ("python", "text")
    )
    (package / "pipeline/stages/threshold.py").write_text(stage)
    with (package / "interfaces/stages/__init__.py").open("a") as file:
        file.write(interface)
    table = package / "methods.py"
    table.write_text(table.read_text().replace("METHODS = {\n", f"METHODS = {{\n{row}"))
    options = demo / "bids", tmp_path / "out", "participant", "--method", "otsu"
    process = run_program("brainseg-bids", *options, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert process.returncode == 0, process.stderr
    assert "sub-colin27: GM" in process.stdout


def test_the_citation_and_the_changelog_name_the_same_release():
    (version,) = re.findall(r"^version: (.+)$", (ROOT / "CITATION.cff").read_text(), re.MULTILINE)
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert version in re.findall(r"^## (\S+)", changelog, re.MULTILINE)
    # Between releases, the package has a development version
    assert ".dev" in brainseg_bids.__version__ or brainseg_bids.__version__ == version
