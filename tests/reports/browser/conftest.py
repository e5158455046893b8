"""A study's pages, and a Chromium page that fails on a console error or a network request."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from brainseg_bids.cli import app
from brainseg_bids.reports import write_participant_report
from tests.reports.browser.helpers import MARKUP, ODD_NAME
from tests.studies import SyntheticStudy

# As long as Playwright waits for an action. The default of 5 s is too short on a busy machine
expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def output_directory(template_result, tmp_path_factory):
    """Sixty scans with GM rising from 600 mL, and a few special cases."""
    synthetic = SyntheticStudy(tmp_path_factory.mktemp("pages"), template_result)
    for number in range(60):
        synthetic.add_result(f"sub-{number // 2}_ses-{number % 2}", {"GM": 600 + number})
    synthetic.add_result("sub-big", {"GM": 1000, "Intracranial": None})
    synthetic.add_result(
        ODD_NAME, {"GM": 630.5}, reasons=[MARKUP], Notes=[MARKUP], Scanner={"Model": MARKUP}
    )
    synthetic.add_failure("sub-bad", MARKUP)
    synthetic.add_raw("sub-later")
    (synthetic.bids / "participants.tsv").write_text(
        f"participant_id\tage\nsub-0\t30\nsub-2\t40\nsub-3\t80\nsub-1\t{MARKUP}\n"
    )
    for subject in "0", "2", "big", "odd", "bad":
        write_participant_report(synthetic.output, subject)
    assert app.main(synthetic.group_command) == 0
    return synthetic.out


@pytest.fixture(scope="package")
def browser():
    assert shutil.which("chromium"), "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, errors, requests = browser.new_page(viewport={"width": 1366, "height": 768}), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert errors == []
    assert {url.partition(":")[0] for url in requests} <= {"file", "data", "blob"}
