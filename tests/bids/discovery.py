"""Summaries of what discovery finds."""

from brainseg_bids.bids.inputs import Query, discover_scans


def find_inputs(root, **options):
    """Return each scan's error message, or else its inputs' names without the extension."""
    return {
        scan.stem: str(scan.error or "")
        or {key: path.name.partition(".")[0] for key, path in scan.inputs.items()}
        for scan in discover_scans(Query(root, **options)).scans
    }


def find_skip_reasons(root, **options):
    return {entry.stem: entry.reason for entry in discover_scans(Query(root, **options)).skipped}
