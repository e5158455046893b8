"""Text with markup for the pages, and actions on them."""

import csv

MARKUP = "</script></title></template><img src=x onerror=alert(1)>&amp;\"'"
ODD_NAME = "sub-odd_acq-a&b#c'd e%41"


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def export_ratings(page):
    with page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), encoding="utf-8", newline="") as file:
        return {row["scan"]: row["rating"] for row in csv.DictReader(file, delimiter="\t")}


def read_given_ratings(page):
    return {scan: rating for scan, rating in export_ratings(page).items() if rating != "n/a"}


def list_rows(page):
    return page.locator("#table tbody th a").all_inner_texts()
