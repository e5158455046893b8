import inspect
import io

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image, ImageColor

from brainseg_bids import InputError
from brainseg_bids.figures.style import LINE_COLORS


def find_line_colors(image):
    present = {color for _, color in image.getcolors(1 << 24)}
    return {name for name, line in LINE_COLORS.items() if ImageColor.getrgb(line) in present}


def test_the_picture_is_a_png_with_contours(result):
    image = Image.open(io.BytesIO(result._repr_png_()))
    assert image.format == "PNG"
    assert find_line_colors(image) == {"Mask", "GM", "WM"}


@pytest.mark.parametrize("depth", [0, 0.5, 1])
def test_plot_draws_on_the_given_axes(result, depth):
    axes = Figure().add_subplot()
    assert result.plot(depth, contours=False, axes=axes) is axes
    assert f"GM {result.volumes['GM']:.1f} mL" in axes.get_title()
    assert not find_line_colors(Image.fromarray(np.asarray(axes.images[0].get_array())))


def test_plot_s_signature_can_be_inspected(result):
    assert list(inspect.signature(result.plot).parameters) == ["depth", "contours", "axes"]


def test_a_depth_outside_the_brain_is_refused(result):
    with pytest.raises(InputError, match="from 0 to 1"):
        result.plot(90)


def test_plot_makes_its_own_figure_with_a_legend(result):
    pyplot.switch_backend("agg")
    axes = result.plot()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["Mask", "GM", "WM"]
    pyplot.close(axes.figure)


def test_no_contour_turns_grey_for_a_deuteranope():
    # Machado, Oliveira and Fernandes (2009), for linear RGB
    projection = np.array([[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]])
    for name, color in LINE_COLORS.items():
        perceived = projection @ (np.array(ImageColor.getrgb(color)) / 255) ** 2.2
        assert perceived.min() < 0.3 * perceived.max(), name
