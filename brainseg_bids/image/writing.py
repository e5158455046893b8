"""Saving images, with the same bytes on every run."""

from pathlib import Path

from isal import igzip

from brainseg_bids.image.grids import Image

# ISA-L's output is not deterministic at levels 1 and 2. Level 3 is slow
_COMPRESSION_LEVEL = 0


def write_image(path: Path, image: Image) -> None:
    """Write gzipped NIfTI. ISA-L compresses several times faster than zlib."""
    with (
        path.open("wb") as file,
        igzip.IGzipFile(
            "", "wb", compresslevel=_COMPRESSION_LEVEL, fileobj=file, mtime=0
        ) as stream,
    ):
        image.to_stream(stream)
