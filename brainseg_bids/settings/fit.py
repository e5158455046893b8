"""Settings of the skew-normal fit."""

from dataclasses import dataclass

from brainseg_bids.settings.fields import define_setting


@dataclass(frozen=True)
class FitSettings:
    beta: float = define_setting(2.0, "weight of the KL term (the paper: 50)", bounds=(1e-3, 1e4))
    gamma: float = define_setting(10.0, "steepness of the confidence function", bounds=(0, 100))
    varsigma: float = define_setting(
        0.5, "prior at which confidence is half (the paper: 0.9)", bounds=(0, 1)
    )
    density: str = define_setting(
        "skew-normal", "each class's density", choices=("skew-normal", "normal")
    )
    bias_degree: int = define_setting(
        4, "total degree of the bias field; 0 for none", bounds=(0, 6)
    )
    field: str = define_setting(
        "robust", "how the bias field is fitted (the paper: joint)", choices=("robust", "joint")
    )
    prior: str = define_setting(
        "network", "flat leaves the fit on its own", choices=("network", "flat")
    )
    fractions: str = define_setting(
        "unmixed", "what probseg holds (the paper: memberships)", choices=("unmixed", "memberships")
    )
    fit_weight: float = define_setting(
        0.45, "the memberships' share in what is unmixed", bounds=(0, 1)
    )
    doubt: float = define_setting(3.0, "how far intensities may move the fractions", bounds=(0, 10))
