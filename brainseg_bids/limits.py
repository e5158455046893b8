"""The limits beyond which a result gets a warning, and the verdict that warnings give."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import inf
from typing import NamedTuple

_FIELD = re.compile(r"\{:(.+?)\}")


def format_exceeding(value: float, bound: float, spec: str) -> str:
    """Format ``value`` by a ``spec`` such as ".1%", with any digits that tell it from ``bound``."""
    precision, notation = int(spec[1:-1]), spec[-1]
    while abs(value - bound) > 0 and format(value, spec) == format(bound, spec):
        spec = f".{(precision := precision + 1)}{notation}"
    return format(value, spec)


class Limit(NamedTuple):
    """A statistic's range, and the ``warning`` into which ``number_format`` puts its value."""

    low: float = -inf
    high: float = inf
    number_format: str = "{:.6g}"
    warning: str = ""

    def is_exceeded(self, value: float | None) -> bool:
        """Return whether ``value`` is known and outside the range."""
        return value is not None and (value < self.low or value > self.high)

    def format_value(self, value: float) -> str:
        """Format ``value``, with the further digits that tell it from a bound that it exceeds."""
        bound = min(max(value, self.low), self.high)
        return _FIELD.sub(lambda spec: format_exceeding(value, bound, spec[1]), self.number_format)

    def format_range(self) -> str:
        """Format the range, as in "at most 2 mm"."""
        low, high = map(self.number_format.format, (self.low, self.high))
        if self.low == -inf:
            return "" if self.high == inf else f"at most {high}"
        return f"at least {low}" if self.high == inf else f"{low} to {high}"


# A registration below either of these is refused
MIN_TEMPLATE_CORRELATION = 0.6
# Above 0, so that other methods of differentiation find no fold either
MIN_JACOBIAN = 0.02
# What the report gives as expected. These do not affect the verdict
REGISTRATION_RANGES = {
    "correlation": Limit(MIN_TEMPLATE_CORRELATION, inf, "{:.2f}"),
    "min_jacobian": Limit(MIN_JACOBIAN, inf, "{:.2g}"),
    # 1 but for the sampling error, which was at most 0.21% in eight real heads at 2 mm
    **dict.fromkeys(("gm_kept", "wm_kept"), Limit(0.995, 1.005, "{:.1%}")),
}

_VOXEL_SIZE = Limit(
    -inf, 2.05, "{:.3g} mm", "The voxels are too large to resolve the cortex: one edge measures {}"
)
_LESION = "The model does not know this anatomy, and a lesion needs a lesion mask: "

_NONLINEAR = "The intensities may not be proportional to the signal, as after a gamma curve: "

_ASYMMETRY = _LESION + "the volumes of the left and right {} differ by {{}}"

LIMITS = {
    # Of ``pipeline.plausibility``
    "brain_ml": Limit(
        600,
        1900,
        "{:.0f} mL",
        "The brain's size is implausible, so the header's voxel size or the mask may be wrong: "
        "GM and WM hold {}",
    ),
    "elongation": Limit(
        1.15,
        1.75,
        "{:.2f}",
        "The brain's shape is implausible, so the header's voxel size or the mask may be wrong: "
        "the ratio of its longest to its shortest axis is {}",
    ),
    "cerebellum_fraction": Limit(
        0.07, 0.17, "{:.1%}", "Part of the brain is missing or abnormal: the cerebellum holds {}"
    ),
    "wm_asymmetry": Limit(-inf, 0.15, "{:.0%}", _ASYMMETRY.format("cerebral WM")),
    "cortex_asymmetry": Limit(-inf, 0.12, "{:.0%}", _ASYMMETRY.format("cerebral cortex")),
    "nuclei_asymmetry": Limit(-inf, 0.3, "{:.0%}", _ASYMMETRY.format("deep nuclei")),
    "cerebellum_asymmetry": Limit(-inf, 0.25, "{:.0%}", _ASYMMETRY.format("cerebellum")),
    "gm_density": Limit(
        -inf, 0.86, "{:.0%}", _LESION + "tissue that resembles GM fills {} of a 3 cm cube"
    ),
    "gm_intensity_density": Limit(
        -inf, 0.86, "{:.0%}", _LESION + "an intensity that resembles GM fills {} of a 3 cm cube"
    ),
    "cavity_density": Limit(
        -inf, 0.67, "{:.0%}", _LESION + "fluid outside the ventricles fills {} of a 3 cm cube"
    ),
    "excess_intensity": Limit(
        -inf,
        0.2,
        "{:.0%}",
        "A lesion or an uncorrected bias field makes a 14 mm cube {} brighter than WM",
    ),
    "slab_residual": Limit(
        -inf,
        0.45,
        "{:.0%}",
        "Some slices are too dark or too bright: their WM differs from the fitted intensity by {}"
        " of the contrast between GM and WM",
    ),
    "effective_voxel_size": Limit(
        -inf,
        2.3,
        "{:.1f} mm",
        "The image is blurred, or was resampled from thick slices or large voxels: it has the "
        "detail of voxels of {}",
    ),
    "t1w_gm_ratio": Limit(0.45, inf, "{:.0%}", _NONLINEAR + "GM is {} as bright as WM"),
    "t1w_csf_ratio": Limit(-inf, 0.5, "{:.0%}", _NONLINEAR + "CSF is {} as bright as WM"),
    # Of edits, as fractions of the automatic brain mask
    "edited_mask_fraction": Limit(
        -inf,
        0.01,
        "{:.1%}",
        "The brain mask may come from another program. It was taken as an edit, so it sets the "
        "intracranial volume, and added voxels get a tissue by intensity alone: it changes {} of "
        "the automatic mask",
    ),
    "edited_structure_fraction": Limit(
        -inf,
        0.1,
        "{:.0%}",
        "The edited structures may belong to another result: they differ in {} of the brain",
    ),
    # Of a further contrast
    "detail_correlation": Limit(
        0.6,
        inf,
        "{:.2f}",
        "Motion, noise or misalignment hides the anatomy: its gyri correlate with the T1w's at {}",
    ),
    # Of ``qc.metrics``
    "cjv": Limit(
        -inf,
        0.9,
        "{:.3g}",
        "GM and WM overlap in intensity, from noise, motion or low contrast: the CJV is {}",
    ),
    "contrast": Limit(
        0.1,
        inf,
        "{:.3g}",
        "WM is not clearly brighter than GM, so this may not be a T1w: the contrast is {}",
    ),
    "noise": Limit(-inf, 0.3, "{:.3g}", "The image is noisy: the noise is {} of the GM-WM gap"),
    "edge_width": Limit(-inf, 3.6, "{:.3g} mm", "The image is blurred: its edges are {} wide"),
    "stripes": Limit(
        -inf,
        0.2,
        "{:.3g}",
        "Stripes run through the image, as from a spike in k-space: their amplitude is {}",
    ),
    "ghosting": Limit(
        -inf,
        0.05,
        "{:.3g}",
        "The air around the head holds signal, from motion or wrap-around: the ghosting is {}",
    ),
    "inu_range": Limit(-inf, 0.8, "{:.3g}", "The bias field is very strong: its range is {}"),
    **dict.fromkeys(("spacing_x", "spacing_y", "spacing_z"), _VOXEL_SIZE),
    "exposed_wm": Limit(
        -inf, 0.04, "{:.3g}", "The mask may be misplaced: {} of its surface runs through WM or fat"
    ),
    "prior_disagreement": Limit(
        -inf, 0.15, "{:.3g}", "The network and the intensity fit disagree in {} of the voxels"
    ),
    "gm_of_brain": Limit(
        0.45, 0.72, "{:.3g}", "The balance of GM and WM is unusual: GM is {} of their sum"
    ),
    # Of each hemisphere of ``--surfaces``
    "defect_count": Limit(
        -inf, 700, "{:.0f}", "Noise or motion may distort the white surface: it had {} defects"
    ),
    "intersecting_fraction": Limit(
        -inf, 0.001, "{:.2%}", "The surfaces cross themselves in {} of their faces"
    ),
    "inverted_face_count": Limit(-inf, 0, "{:.0f}", "The sphere has {} inverted faces"),
    "depth_correlation": Limit(
        0.7,
        inf,
        "{:.2f}",
        "The registration to fsaverage, and so the parcels, may be wrong: the sulcal depth "
        "correlates with fsaverage's at {}",
    ),
    "spike_area_mm2": Limit(
        -inf, 500, "{:.0f}", "Dura, vessels or cavities form spikes of {} mm² in the white surface"
    ),
    "unmeasured_fraction": Limit(
        -inf, 0.03, "{:.1%}", "Cortex is missing or in a lesion: {} of the surface has no thickness"
    ),
    # Of ``lesions.change``
    "lesion_threshold": Limit(
        -inf,
        0.25,
        "{:.0%}",
        "Noise or artifacts hide faint lesions: a change counts only from {} of WM's intensity",
    ),
    "lesion_coverage": Limit(
        0.95, inf, "{:.0%}", "Changed lesions may be missed: both FLAIRs show only {} of the WM"
    ),
    # Of ``--longitudinal``, where the age is unknown
    "head_size_change": Limit(
        -inf,
        0.3,
        "{:.1f}%",
        "The age is unknown, so growth cannot be told from scanner drift, and neither was "
        "removed; give it in participants.tsv: the head's volume differs by {} between visits",
    ),
}
# The other contrasts separate GM from WM less well: maximum CJV, minimum contrast, maximum noise
_CONTRAST_BOUNDS = {"T2w": (1.8, 0.08, 0.35), "FLAIR": (2.0, 0.05, 0.55), "PDw": (2.0, 0.04, 0.45)}


@cache
def get_limits(contrast: str) -> dict[str, Limit]:
    """Return ``LIMITS`` for a primary image whose BIDS suffix is ``contrast``."""
    if contrast == "T1w":
        return LIMITS
    max_cjv, min_contrast, max_noise = _CONTRAST_BOUNDS[contrast]
    warning = f"GM is not clearly brighter than WM, as it is on a {contrast}: the contrast is {{}}"
    return LIMITS | {
        "cjv": LIMITS["cjv"]._replace(high=max_cjv),
        "contrast": LIMITS["contrast"]._replace(low=min_contrast, warning=warning),
        "noise": LIMITS["noise"]._replace(high=max_noise),
    }


def check_limits(statistics: Mapping[str, float | None], contrast: str = "T1w") -> list[str]:
    """Return a warning for each of ``statistics``, by name in ``LIMITS``, that is out of range."""
    # By template, so that the three voxel sizes give one sentence
    warnings = {}
    for name, value in statistics.items():
        limit = get_limits(contrast)[name]
        if value is not None and limit.is_exceeded(value):
            low, high, number_format, template = limit
            side, bound = ("minimum", low) if value < low else ("limit", high)
            sentence = template.format(limit.format_value(value))
            warnings[template] = f"{sentence} ({side} {number_format.format(bound)})."
    return list(warnings.values())


def get_verdict(warnings: Iterable[str]) -> str:
    """Return "check" if there is any warning, and otherwise "pass"."""
    return "check" if any(warnings) else "pass"


def format_verdict(heading: str, warnings: Sequence[str]) -> list[str]:
    """Return the terminal's lines: ``heading``, marked unless it passes, and ``warnings``."""
    mark = "" if (verdict := get_verdict(warnings)) == "pass" else f" ({verdict})"
    return [heading + mark, *(f"  warning: {text}" for text in warnings)]
