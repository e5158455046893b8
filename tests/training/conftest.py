import nibabel as nb
import numpy as np
import pytest


@pytest.fixture(scope="session")
def map_directory(tmp_path_factory):
    """Two small heads of nested balls, with FreeSurfer's labels and two parcels a hemisphere."""
    directory = tmp_path_factory.mktemp("maps")
    x, y, z = np.indices((64,) * 3) - 32
    for index, white_radius in enumerate((15, 17)):
        layer = np.digitize(np.sqrt(x**2 + y**2 + z**2), [5, white_radius, 20, 23, 26, 28])
        left, right = np.int16([[10, 2, 1024, 24, 515, 511, 0], [49, 41, 2024, 24, 515, 511, 0]])
        labels = np.where(x < 0, left[layer], right[layer])
        labels[(layer == 2) & (y < 0)] -= 2
        labels[(layer == 1) & (z < -8)] = 7
        nb.save(nb.Nifti1Image(labels, np.eye(4)), directory / f"{index}.nii")
    return directory
