"""Print the errors of cortical thickness on analytic folded shells, as Markdown tables."""

from typing import Any

import numpy as np

from brainseg_bids.image.grids import get_data
from brainseg_bids.morphometry.statistics import summarize_labels
from brainseg_bids.morphometry.thickness import measure_thickness
from tests.morphometry.shells import make_folded_shell

THICKNESSES_MM = (1.5, 2.0, 2.5, 3.0, 4.0)
GAPS_MM = {"open": 2.0, "narrow": 0.5, "closed": 0.0}
THINNING_MM = 0.1
CONDITIONS = {
    "1 mm": {},
    "1 mm, noise 0.1": {"noise": 0.1},
    "0.7 mm": {"spacing_mm": (0.7, 0.7, 0.7)},
    "1 x 1 x 1.2 mm": {"spacing_mm": (1.0, 1.0, 1.2)},
    "1.5 mm": {"spacing_mm": (1.5, 1.5, 1.5)},
}


def measure_shell(thickness_mm: float, gap_mm: float, **options: Any) -> tuple[float, float]:
    """Return the mean thickness and the mean absolute error of the voxels, in mm."""
    gm, wm, csf, structures = make_folded_shell(thickness_mm, gap_mm, **options)
    image = measure_thickness(gm, wm, structures)
    statistics = summarize_labels(structures, {"cortex": [3]}, gm, wm, csf, image)
    values = get_data(image)[get_data(image) > 0]
    return statistics["cortex"].thickness_mm, np.abs(values - thickness_mm).mean()


def main() -> None:
    columns = " | ".join(f"{thickness:g} mm" for thickness in THICKNESSES_MM)
    print(f"| Voxels | Sulci | {columns} | Voxel error | Thinning, % |")
    print("|---" * (len(THICKNESSES_MM) + 4) + "|")
    for condition, options in CONDITIONS.items():
        for sulci, gap_mm in GAPS_MM.items():
            (means, voxel_errors), (thinned, _) = (
                np.transpose(
                    [
                        measure_shell(t, gap_mm, thinning_mm=change, **options)
                        for t in THICKNESSES_MM
                    ]
                )
                for change in (0.0, THINNING_MM)
            )
            errors = " | ".join(f"{error:+.2f}" for error in means - THICKNESSES_MM)
            recovered = 100 * (means - thinned) / THINNING_MM
            print(
                f"| {condition} | {sulci} | {errors} | {voxel_errors.mean():.2f} | "
                f"{recovered.min():.0f} to {recovered.max():.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
