"""The stem and the contrast in an image's file name."""

import re

from brainseg_bids.settings import DEFAULT_CONTRAST, PRIMARY_CONTRASTS


def remove_image_extension(filename: str) -> str:
    """Remove the extension of a NIfTI, MGH or Analyze file from ``filename``."""
    return re.sub(r"\.(nii(\.gz)?|mg[zh]|hdr|img)$", "", filename, flags=re.IGNORECASE)


def get_source_stem(filename: str) -> str:
    """Return ``<src>``: an image's file name without its extension, suffix and ``desc``."""
    suffixes = "|".join([*PRIMARY_CONTRASTS, "UNIT1"])
    return re.sub(rf"_desc-[a-zA-Z0-9+]+|_({suffixes})$", "", remove_image_extension(filename))


def infer_contrast(filename: str) -> str:
    """Return the contrast that the suffix of ``filename`` names, in any case, or else T1w."""
    suffix = remove_image_extension(filename).rpartition("_")[2].lower()
    return next((name for name in PRIMARY_CONTRASTS if name.lower() == suffix), DEFAULT_CONTRAST)
