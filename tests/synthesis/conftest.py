import nibabel as nb
import numpy as np
import pytest


@pytest.fixture(scope="package")
def nested_balls():
    """Nested balls with aseg's labels, in 2 mm voxels: white to 20 mm, gray to 26, CSF to 30."""
    x, y, z = np.indices((48,) * 3) * 2 - 47
    layer = np.digitize(np.sqrt(x**2 + y**2 + z**2), [20, 26, 30])
    labels = np.where(x < 0, np.uint8([2, 3, 24, 0])[layer], np.uint8([41, 42, 24, 0])[layer])
    return nb.Nifti1Image(labels, np.diag([2.0, 2, 2, 1]))
