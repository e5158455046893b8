"""The package version follows git."""

import shutil
import subprocess

import pytest
from packaging.version import Version

from brainseg_bids.version import NEXT_RELEASE, find_version


def run_git(root, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def package(tmp_path):
    (package := tmp_path / "clone/package").mkdir(parents=True)
    (package / "module.py").write_text("")
    for arguments in ["init"], ["add", "."], ["commit", "-m", "First"]:
        run_git(package.parent, *arguments)
    return package


def test_clone_and_worktree_name_their_commit(package, tmp_path):
    expected = f"{NEXT_RELEASE}.dev0+g{run_git(package, 'rev-parse', 'HEAD')[:9]}"
    run_git(package, "worktree", "add", str(tmp_path / "worktree"))
    assert find_version(package) == find_version(tmp_path / "worktree/package") == expected


def test_tag_applies_only_to_unmodified_commit(package):
    run_git(package, "tag", "v1.2.3")
    assert find_version(package) == "1.2.3"
    (package / "module.py").write_text("# modified")
    assert Version(find_version(package)).local.endswith(".dirty")


def test_version_without_git_follows_sources_until_built(package):
    shutil.rmtree(package.parent / ".git")
    before = Version(find_version(package))
    (package / "module.py").write_text("# modified")
    assert Version(find_version(package)) != before
    (package / "VERSION").write_text("4.5.6\n")
    assert find_version(package) == "4.5.6"
