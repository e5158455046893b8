"""Rating scans on both pages, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.reports.browser.helpers import (
    ODD_NAME,
    export_ratings,
    list_rows,
    press_keys,
    read_given_ratings,
)

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_ratings_are_made_by_key_kept_and_exported(page, output_directory):
    page.goto((output_directory / "sub-0.html").as_uri())
    press_keys(page, "a", "r")
    page.reload()
    assert export_ratings(page) == {"sub-0_ses-0": "accept", "sub-0_ses-1": "reject"}

    page.goto((output_directory / "group.html").as_uri())
    assert list_rows(page)[:3] == [ODD_NAME, "sub-big", "sub-0_ses-0"]
    press_keys(page, "r", "a", "c")
    expect(page.locator("#progress")).to_have_text("3 of 62 · 3 rated")
    ratings = export_ratings(page)
    assert len(ratings) == 64
    rated_scans = {scan: rating for scan, rating in ratings.items() if rating != "n/a"}
    assert rated_scans == {ODD_NAME: "reject", "sub-big": "accept", "sub-0_ses-1": "reject"}
    page.select_option("#show", label="Rejected")
    assert list_rows(page) == [ODD_NAME, "sub-0_ses-1"]


def test_typing_a_search_rates_nothing(page, output_directory):
    page.goto((output_directory / "group.html").as_uri())
    page.locator("#search").press_sequentially("acq-a")
    assert list_rows(page) == [ODD_NAME]
    page.locator("#search").press_sequentially("r")
    assert list_rows(page) == []
    assert set(export_ratings(page).values()) == {"n/a"}


def test_back_restores_the_row_sort_filter_and_undo(page, output_directory):
    page.goto((output_directory / "group.html").as_uri())
    page.get_by_role("button", name="GM (mL)").click()
    page.locator("#search").fill("ses-1")
    page.select_option("#show", label="Not rated")
    page.locator("#search").blur()
    press_keys(page, "r", "j", "Enter")
    page.wait_for_url("**/sub-2.html*")
    page.go_back()
    expect(page.locator("#preview h2")).to_have_text("sub-2_ses-1")
    expect(page.locator("[aria-sort=ascending]")).to_have_text("GM (mL)")
    assert list_rows(page)[:3] == ["sub-1_ses-1", "sub-2_ses-1", "sub-3_ses-1"]
    press_keys(page, "a")
    assert read_given_ratings(page) == {"sub-0_ses-1": "reject", "sub-2_ses-1": "accept"}
    press_keys(page, "u", "u")
    assert read_given_ratings(page) == {}


def test_enter_after_a_click_opens_the_report_and_changes_nothing(page, output_directory):
    page.goto((output_directory / "group.html").as_uri())
    page.get_by_role("button", name="GM (mL)").click()
    press_keys(page, "Enter")
    page.wait_for_url("**/sub-0.html*")
    page.get_by_role("button", name="Reject").first.dblclick()
    press_keys(page, "Enter")
    page.go_back()
    expect(page.locator("#table tbody th a").first).to_have_text("sub-0_ses-0")
    page.get_by_role("button", name="Accept").nth(1).click()
    press_keys(page, "Enter")
    page.wait_for_url("**/sub-0.html*")
    assert read_given_ratings(page) == {"sub-0_ses-0": "reject", "sub-0_ses-1": "accept"}


@pytest.mark.parametrize("name", ["group", "sub-0"])
def test_undo_restores_the_previous_rating_of_the_last_rated_scan(page, output_directory, name):
    page.goto((output_directory / f"{name}.html").as_uri())
    press_keys(page, "a", "a")
    expected = read_given_ratings(page)
    press_keys(page, "k", "k")
    press_keys(page, "r")
    expect(page.locator("#message")).to_contain_text("changed from accept to reject")
    press_keys(page, "u")
    assert read_given_ratings(page) == expected
    assert list(expected.values()) == ["accept", "accept"]


@pytest.mark.parametrize("name", ["group", "sub-big"])
def test_keys_do_not_rate_a_scan_whose_picture_is_off_screen(page, output_directory, name):
    page.goto((output_directory / f"{name}.html").as_uri())
    page.evaluate("scrollBy(0, 1200)")
    press_keys(page, "r")
    expect(page.locator("#message")).to_contain_text("off screen")
    expect(page.locator("#preview .picture, .planes")).to_be_in_viewport(ratio=0.9)
    assert page.locator("[aria-pressed=true]").count() == 0
    press_keys(page, "a")
    assert list(read_given_ratings(page).values()) == ["accept"]


def test_a_further_key_does_not_overwrite_the_last_row(page, output_directory):
    page.goto((output_directory / "group.html").as_uri())
    page.select_option("#show", label="To check, and outliers")
    press_keys(page, "a", "r", "a")
    expect(page.locator("#message")).to_contain_text("is the last scan")
    assert read_given_ratings(page) == {ODD_NAME: "accept", "sub-big": "reject"}


@pytest.mark.parametrize(
    "script",
    [
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error() }})",
        "Storage.prototype.setItem = () => { throw new Error() }",
    ],
)
def test_refused_storage_gives_a_warning_and_a_prompt(page, output_directory, script):
    dialogs = []
    page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))
    page.add_init_script(script)
    page.goto((output_directory / "group.html").as_uri())
    expect(page.locator("#storage-warning")).to_be_visible()
    press_keys(page, "r")
    page.reload()
    assert dialogs == ["beforeunload"]
    assert read_given_ratings(page) == {ODD_NAME: "reject"}


def test_exported_ratings_are_imported_and_shown(page, synthetic, tmp_path):
    for subject in "12":
        synthetic.add_result(f"sub-{subject}")
    synthetic.run_group_level()
    page.goto((synthetic.out / "group.html").as_uri())
    press_keys(page, "r", "a")
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(tmp_path / "ratings.tsv")
    table = synthetic.run_group_level("--ratings", tmp_path / "ratings.tsv")
    assert dict(table.rating) == {"sub-1": "reject", "sub-2": "accept"}
    page.evaluate("localStorage.clear()")
    page.reload()
    press_keys(page, "c")
    page.reload()
    assert read_given_ratings(page) == {"sub-1": "reject"}
