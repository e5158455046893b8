"""The options that affect a result, as frozen dataclasses."""

from dataclasses import dataclass, field
from pathlib import Path

from brainseg_bids.settings import cmeans
from brainseg_bids.settings.fields import define_setting
from brainseg_bids.settings.fit import FitSettings

NETWORK_DIRECTORY = Path(__file__).parents[1] / "data" / "networks"
_TISSUE_NETWORKS = {"T1w": "tissue", "FLAIR": "tissue_flair"}
DEFAULT_CONTRAST = "T1w"
PRIMARY_CONTRASTS = (DEFAULT_CONTRAST, "T2w", "FLAIR", "PDw")


@dataclass(frozen=True)
class Settings:
    """All options of one segmentation. Build it with ``methods.resolve_settings``."""

    method: str = "skew-normal"
    mask: str = define_setting(
        "network", "how the brain is outlined", choices=("network", "morphology", "none")
    )
    model: str = ""
    # BIDS suffix of the primary image; one of PRIMARY_CONTRASTS
    contrast: str = DEFAULT_CONTRAST
    fit: FitSettings = field(default_factory=FitSettings)
    stripping: cmeans.StrippingSettings = field(default_factory=cmeans.StrippingSettings)
    bias: cmeans.BiasSettings = field(default_factory=cmeans.BiasSettings)
    feature: cmeans.FeatureSettings = field(default_factory=cmeans.FeatureSettings)
    cluster: cmeans.ClusterSettings = field(default_factory=cmeans.ClusterSettings)
    fuzzy: cmeans.FuzzySettings = field(default_factory=cmeans.FuzzySettings)
    rough: cmeans.RoughSettings = field(default_factory=cmeans.RoughSettings)
    robust: cmeans.RobustSettings = field(default_factory=cmeans.RobustSettings)
    local: cmeans.LocalSettings = field(default_factory=cmeans.LocalSettings)

    def get_network_path(self, name: str) -> Path:
        """Return the file of the "mask", "tissue" or "parcels" network."""
        if name == "tissue" and self.model:
            return Path(self.model)
        if name == "tissue":
            name = _TISSUE_NETWORKS.get(self.contrast, "tissue_other")
        return NETWORK_DIRECTORY / f"{name}.onnx"
