import numpy as np
import plotly.graph_objects as go
import pytest

from pcstudio import plots
from pcstudio.plots.coloring import paint
from pcstudio.plots.panels import make_panels

CLOUDS = np.random.default_rng(0).random((3, 4, 3))


def painted(color, clouds=CLOUDS):
    colors, legends = paint(*make_panels(clouds), color)
    return [each[0].tolist() for each in colors], legends


def test_each_cloud_takes_the_colour_named_for_it():
    assert painted(["red", "blue", "#00ff00"]) == ([[255, 0, 0], [0, 0, 255], [0, 255, 0]], [])


@pytest.mark.parametrize(
    "classes", [["red", "chair", "blue"], np.array(["lime", "olive", "orange"]), ["#1", "#2", "#3"]]
)
def test_other_words_are_the_clouds_classes(classes):
    assert [name for name, _ in painted(classes)[1][0]["entries"]] == sorted(classes)


def test_a_triple_is_one_colour_for_three_clouds_too():
    assert painted((1, 0, 0)) == ([[255, 0, 0]] * 3, [])


@pytest.mark.parametrize("full", [1, 255])
def test_colours_that_stray_out_of_their_range_stay_themselves(full):
    colors = full * np.array([[1, 0.2, 0], [1.02, -0.004, 0], [0, 0, 0], [1, 1, 1]])
    assert painted(colors, CLOUDS[0])[0] == [[255, 51, 0]]


def test_a_static_view_refuses_a_camera_as_a_live_one_does():
    with pytest.raises(ValueError, match="a camera looks like"):
        plots.clouds(CLOUDS, camera={"azimut": 90})


def test_static_takes_a_plotly_figure():
    figure = plots.static(go.Figure(go.Scatter(y=np.array([1.0, 3, 2]))))
    assert figure.axes[0].lines[0].get_ydata().tolist() == [1, 3, 2]
