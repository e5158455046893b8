import numpy as np

from brainseg_bids.algorithms.bias import LegendreBasis
from brainseg_bids.algorithms.tissue_model import TissueModel
from brainseg_bids.labels import Region
from brainseg_bids.settings.fit import FitSettings


def test_the_bias_field_stays_flat_where_no_cortex_is_pure():
    """A T2w without bias: pure WM, and uncertain cortex with a rim of CSF that is partly dark."""
    rng, shape = np.random.default_rng(0), (40, 40, 40)
    radius = np.linalg.norm(np.indices(shape) - 19.5, axis=0).ravel()
    indices = np.flatnonzero(radius < 19)
    radius, white = radius[indices], radius[indices] < 11
    is_fluid = (radius > 17) & (rng.random(len(indices)) < 0.1)
    prior = np.zeros((len(Region), len(indices)))
    prior[Region.CEREBRAL_WM - 1] = np.where(white, 1, 0.2) * ~is_fluid
    prior[Region.CEREBRAL_CORTEX - 1] = np.where(white, 0, 0.8) * ~is_fluid
    prior[Region.OUTER_CSF - 1] = is_fluid
    is_dark = np.unravel_index(indices, shape)[1] < 10
    x = np.where(is_fluid, np.where(is_dark, 0.3, 3.5), np.where(white, 1, 1.4))
    basis = LegendreBasis(shape, 4).evaluate_at(indices)
    model = TissueModel.from_samples(
        rng.normal(x, 0.05)[None], prior, np.ones(len(x)), basis, FitSettings()
    )
    np.testing.assert_allclose(model.fit.field_coefficients @ basis, 1, atol=0.15)
