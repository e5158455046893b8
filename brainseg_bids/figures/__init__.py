"""Drawing a result: for the reports, and for notebooks."""

from collections.abc import Mapping

from brainseg_bids.derivatives.scan_files import ScanFiles
from brainseg_bids.image.grids import Image


def write_scan_figures(
    files: ScanFiles, thread_count: int = 1, maps: Mapping[str, Image] | None = None
) -> str | None:
    """Write the figures of the result in ``files``, and return the error message if that fails.

    ``maps`` are the result's images by name, if they are still in memory.
    """
    try:
        # Imported here, so that a process which only writes pages needs neither SciPy nor Pillow
        from brainseg_bids.figures.writing import write_figures

        if sidecar := files.read_sidecar():
            write_figures(files, sidecar, thread_count, maps)
    except Exception as error:
        return f"The figures could not be drawn ({type(error).__name__}: {error})."
    return None
