"""Both pages at laptop and phone width, in Chromium."""

import pytest

from tests.reports.browser.helpers import MARKUP

pytestmark = [pytest.mark.browser, pytest.mark.slow]


@pytest.mark.parametrize(
    ("width", "selector"), [(1280, ".flags, .outlying, :last-child"), (390, ".badge, button")]
)
def test_the_important_columns_need_no_horizontal_scrolling(
    page, output_directory, width, selector
):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((output_directory / "group.html").as_uri())
    limit = page.evaluate("select('.scroll').getBoundingClientRect().right")
    for element in page.locator("#table tbody tr").nth(1).locator(selector).all():
        bounds = element.bounding_box()
        assert bounds["x"] + bounds["width"] <= limit + 1


@pytest.mark.parametrize(("name", "count"), [("sub-odd", 3), ("sub-bad", 1), ("group", 5)])
def test_markup_in_the_input_stays_text_and_a_phone_needs_no_sideways_scroll(
    page, output_directory, name, count
):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((output_directory / f"{name}.html").as_uri())
    assert page.text_content("main").count(MARKUP) == count
    assert page.locator("[onerror]").count() == 0
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_column_keeps_its_trailing_zeros(page, output_directory):
    page.goto((output_directory / "group.html").as_uri())
    assert page.evaluate("[2.7, 0.24, 692.4].map(formatNumber)") == ["2.70", "0.240", "692"]
