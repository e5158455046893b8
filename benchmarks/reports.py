"""Measure what the reports cost: one scan's, the group level's, and the group page's response.

    python -m benchmarks.reports [--scans 2000]

The study is synthesized from the demo's result. Needs the test extra, and Chromium on the PATH.
"""

import argparse
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from brainseg_bids.derivatives.dataset import OutputDataset
from brainseg_bids.derivatives.scan_files import ScanFiles
from tests.helpers import build_command
from tests.studies import SyntheticStudy


def measure_cpu_seconds(name: str, *arguments: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(build_command(name, *arguments), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def build_synthetic_study(root: Path, model: ScanFiles, scans: int) -> SyntheticStudy:
    """Build two sessions per participant, with volumes that follow age."""
    study, random = SyntheticStudy(root, model), np.random.default_rng(0)
    rows = ["participant_id\tage"]
    for subject in range(scans // 2):
        age, size = random.integers(18, 90), random.normal(1, 0.08)
        rows.append(f"sub-{subject:04}\t{age}")
        for session in 1, 2:
            expected_volumes = np.array([800 - 2 * age, 520, 160 + 3 * age])
            gm, wm, csf = (size * expected_volumes * random.normal(1, 0.01, 3)).round(3).tolist()
            volumes = {"GM": gm, "WM": wm, "CSF": csf, "Brain": gm + wm}
            volumes["Intracranial"] = gm + wm + csf
            typical = {"cjv": 0.6, "cnr": 1.7, "snr_wm": 13, "noise": 0.1, "inu_range": 0.3}
            measures = {name: value * random.lognormal(0, 0.15) for name, value in typical.items()}
            study.add_result(f"sub-{subject:04}_ses-{session}", volumes, measures)
    (study.bids / "participants.tsv").write_text("\n".join(rows))
    return study


def time_page(path: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        actions = {
            "open": lambda: page.goto(path.as_uri()),
            "sort": lambda: page.click("#table thead [data-column=gm_ml]"),
            "rate": lambda: page.keyboard.press("a"),
            "turn the page": lambda: page.click("#next"),
            "scroll to the charts": lambda: page.evaluate("scrollBy(0, 9999)"),
        }
        previous_total = 0
        for name, action in actions.items():
            action()
            page.wait_for_timeout(2000)
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            total = next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
            print(f"  {name}: {total - previous_total:.2f} CPU-s of the page's thread")
            previous_total = total


def main(directory: Path, scans: int) -> None:
    bids, derivatives = directory / "demo" / "bids", directory / "demo" / "derivatives"
    measure_cpu_seconds("brainseg", "demo", directory / "demo")
    seconds = measure_cpu_seconds(
        "brainseg-bids", bids, derivatives, "participant", "--reports-only"
    )
    size = (derivatives / "sub-colin27.html").stat().st_size
    print(f"One report, with start-up: {seconds:.2f} CPU-s, {size / 1e6:.1f} MB")
    study = build_synthetic_study(
        directory / "study", OutputDataset(derivatives).find_completed_scans()[0], scans
    )
    seconds = measure_cpu_seconds("brainseg-bids", *study.group_command)
    size = (study.out / "group.html").stat().st_size
    print(f"The group level, {scans} scans: {seconds:.1f} CPU-s, {size / 1e6:.1f} MB")
    time_page(study.out / "group.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scans", type=int, default=2000, help="the size of the study")
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), parser.parse_args().scans)
