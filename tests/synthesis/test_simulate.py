import nibabel as nb
import numpy as np
import pytest
from nibabel.processing import resample_from_to

from brainseg_bids import InputError
from brainseg_bids.bids.demo import DEMO_HEAD
from brainseg_bids.cli import tools
from brainseg_bids.synthesis.phantom import DEMO_ANATOMY, Anatomy, SourceHead
from brainseg_bids.synthesis.render import (
    POINT_OFFSETS,
    AnatomyParameters,
    render_materials,
    render_unaltered_materials,
)
from tests.helpers import compute_agreement, load_voxels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def anatomy(nested_balls):
    return Anatomy.from_labels(nested_balls)


def test_true_volumes_are_those_of_the_balls(anatomy):
    gm, wm, _ = load_voxels(anatomy.simulate_scan().fractions).sum(axis=(0, 1, 2))
    assert wm == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.02)
    assert gm == pytest.approx(4 / 3 * np.pi * (26**3 - 20**3), rel=0.03)


def test_noise_and_bias_have_the_stated_levels(anatomy):
    phantom = anatomy.simulate_scan(noise=5, bias=40)
    mask, white = load_voxels(phantom.mask) > 0, load_voxels(phantom.fractions)[..., 1] == 1
    for name in ("T1w", "T2w"):
        scan, field = load_voxels(phantom.scans[name]), load_voxels(phantom.fields[name])
        assert (field[mask].min(), field[mask].max()) == pytest.approx((0.8, 1.2))
        level = np.mean(scan[white] / field[white])
        assert np.std(scan[white] / level - field[white]) == pytest.approx(0.05, rel=0.03)


def test_contrasts_are_ordered_as_in_a_scanner(anatomy):
    phantom = anatomy.simulate_scan(bias=0)
    (gm1, wm1, csf1), (gm2, wm2, csf2) = (
        [load_voxels(scan)[load_voxels(phantom.dseg) == label].mean() for label in (1, 2, 3)]
        for scan in phantom.scans.values()
    )
    assert csf1 < gm1 < wm1
    assert wm2 < gm2 < csf2


def test_the_seed_decides_the_scan(anatomy):
    first, again, other = (
        load_voxels(anatomy.simulate_scan(seed=n).scans["T1w"]) for n in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_regions_image_keeps_its_tissues(result):
    phantom = Anatomy.from_labels(result.regions).simulate_scan()
    expected = resample_from_to(result.dseg, phantom.dseg, order=0)
    assert compute_agreement(load_voxels(phantom.dseg), load_voxels(expected)) > 0.9


def test_the_stored_anatomy_is_the_demo_heads():
    anatomy = nb.load(DEMO_ANATOMY)
    t1w, labels = (
        load_voxels(resample_from_to(nb.load(DEMO_HEAD), anatomy, order=0)),
        load_voxels(anatomy),
    )
    ventricle, cortex, white = (np.percentile(t1w[labels == n], [25, 75]) for n in (4, 3, 2))
    assert ventricle[1] < cortex[0]
    assert cortex[1] < white[0]


@pytest.mark.slow
def test_phantoms_have_the_materials_of_the_training_renderer(nested_balls):
    source = SourceHead.from_labels(nested_balls)
    arguments = source.model, np.argwhere(source.is_occupied) + 0.1, POINT_OFFSETS
    expected, _ = render_materials(*arguments, AnatomyParameters())
    assert np.mean(render_unaltered_materials(*arguments) != expected) < 1e-5


def test_other_images_are_refused(result):
    for image in (result.dseg, DEMO_HEAD):
        with pytest.raises(InputError, match="nor a map with aseg's labels"):
            Anatomy.from_labels(image)
    with pytest.raises(InputError, match="whole numbers"):
        Anatomy.from_labels(result.probseg["GM"])


def test_command_writes_each_level_and_replaces_nothing(nested_balls, tmp_path, capsys):
    nb.save(nested_balls, tmp_path / "aseg.nii.gz")
    arguments = ["simulate", str(tmp_path), "--labels", str(tmp_path / "aseg.nii.gz"), "--stripped"]
    assert tools.main([*arguments, "--noise", "3", "5", "--bias", "0"]) == 0
    scans = sorted(tmp_path.glob("bids/sub-phantom/anat/*_T1w.nii.gz"))
    assert [p.name.split("_")[1] for p in scans] == ["acq-n3f0", "acq-n5f0"]
    truth = tmp_path / "truth/sub-phantom/anat/sub-phantom_acq-n3f0_dseg.nii.gz"
    assert not load_voxels(scans[0])[load_voxels(truth) == 0].any()
    before = scans[0].read_bytes()
    assert tools.main([*arguments, "--bias", "0", "--seed", "1"]) == 73
    assert "--overwrite" in capsys.readouterr().err
    assert scans[0].read_bytes() == before


def test_command_keeps_out_of_another_dataset(tmp_path):
    (tmp_path / "bids" / "sub-01").mkdir(parents=True)
    assert tools.main(["simulate", str(tmp_path)]) == 73
