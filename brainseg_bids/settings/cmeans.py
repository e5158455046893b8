"""Settings of the rough-fuzzy method and of the c-means baselines, in a group for each step."""

from dataclasses import dataclass

from brainseg_bids.errors import UsageError
from brainseg_bids.settings.fields import define_setting

_FORMS = ("volume", "slices")
_FUZZIFIERS = (1.1, 5)


@dataclass(frozen=True)
class StrippingSettings:
    mask_form: str = define_setting(
        "volume", "where morphology acts (the paper: slices)", choices=_FORMS
    )
    mask_grid_mm: float = define_setting(
        2.0, "voxel size for morphology (the paper: 1)", bounds=(1, 3)
    )
    outline: str = define_setting(
        "watershed",
        "what is opened and closed (the paper: threshold)",
        choices=("watershed", "threshold"),
    )
    opening_mm: float = define_setting(7.0, "width of the opening (the paper: 13)", bounds=(3, 31))
    closing_mm: float = define_setting(21.0, "width of the closing", bounds=(3, 61))


@dataclass(frozen=True)
class BiasSettings:
    bias_degree: int = define_setting(
        0, "total degree of the bias field; 0 for none", bounds=(0, 6)
    )


@dataclass(frozen=True)
class FeatureSettings:
    features: str = define_setting("grey", "what is clustered", choices=("grey", "wavelets"))
    wavelet: str = define_setting("db3", "any discrete wavelet of PyWavelets")
    levels: int = define_setting(1, "levels of the transform (the paper: 2)", bounds=(1, 4))
    wavelet_form: str = define_setting(
        "volume", "what is transformed (the paper: slices)", choices=_FORMS
    )
    bands: str = define_setting(
        "all",
        "whether the finer approximations are candidates too (the paper: last)",
        choices=("all", "last"),
    )
    selection: str = define_setting(
        "mrms", "how bands are chosen", choices=("mrms", "mutual-information", "none")
    )

    def __post_init__(self) -> None:
        # PyWavelets is too slow to load for --help
        if self.wavelet != FeatureSettings.wavelet:
            import pywt

            if self.wavelet not in pywt.wavelist(kind="discrete"):
                raise UsageError(
                    "the setting wavelet must be a discrete wavelet of PyWavelets, such as haar, "
                    f"db3, sym4, coif1 or bior2.2, not {self.wavelet!r}"
                )


@dataclass(frozen=True)
class ClusterSettings:
    clusters: int = define_setting(
        3, "4 adds one for the background, with mask=none", bounds=(3, 4)
    )
    csf_ceiling: float = define_setting(
        0.0,
        "CSF's centroid stays among the voxels darker than this share of white matter; "
        "0 for no limit, as in the papers",
        bounds=(0, 0.6),
    )


@dataclass(frozen=True)
class FuzzySettings:
    fuzzifier: float = define_setting(2.0, "exponent of the fuzzy memberships", bounds=_FUZZIFIERS)


@dataclass(frozen=True)
class RoughSettings:
    omega: float = define_setting(0.99, "weight of the lower approximation", bounds=(0, 1))


@dataclass(frozen=True)
class RobustSettings:
    clustering: str = define_setting(
        "rrfcm",
        "the kind of c-means",
        choices=("rrfcm", "hcm", "fcm", "rfcm", "lmklfcm", "flicm"),
    )
    fuzzifier2: float = define_setting(
        2.0, "exponent of the possibilistic ones", bounds=_FUZZIFIERS
    )
    eta: str = define_setting(
        "fixed", "each cluster's scale (the paper: updated)", choices=("fixed", "updated")
    )


@dataclass(frozen=True)
class LocalSettings:
    kl_weight: float = define_setting(
        4.0, "LMKLFCM's β, in within-cluster variances", bounds=(0.01, 100)
    )
