import pytest

from tests.helpers import write_dataset


@pytest.fixture
def make_dataset(tmp_path):
    def write_empty_images(*names, directory="bids"):
        return write_dataset(tmp_path / directory, {f"{name}.nii.gz": b"" for name in names})

    return write_empty_images
