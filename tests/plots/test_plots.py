import io

import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot

from lstd_jax import plots, stats


@pytest.fixture
def mae():
    values = np.random.default_rng(0).uniform(1, 2, (6, 3, 2))
    values[0, 0, 1] = np.nan
    axes = {"seed": range(6), "size": [16, 4, 8], "ridge": [1e-3, 1.0]}
    return xr.DataArray(values, axes, name="mae")


@pytest.fixture
def ax():
    return plots.figure()[1]


def test_curves_show_the_statistic_its_band_and_the_failures(mae, ax):
    assert plots.curves(mae, "size", hue="ridge", statistic=stats.median, ax=ax) is ax
    sound, failing, crosses = ax.lines
    wanted = stats.median(mae.sortby("size").isel(ridge=0))
    np.testing.assert_allclose(sound.get_xydata().T, [[4, 8, 16], wanted.estimate])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(band), np.unique([wanted.low, wanted.high]))
    assert np.isnan(failing.get_ydata()).tolist() == [False, False, True]
    assert list(crosses.get_xdata()) == [16]
    legend = [text.get_text() for text in ax.get_legend().texts]
    assert legend == ["ridge = 0.001", "ridge = 1\n× 1 of 18 failed"]


def test_each_added_curve_differs_in_colour_and_in_dashes(mae, ax):
    for _ in range(2):
        plots.curves(mae.isel(ridge=0).assign_coords(size=["a", "b", "c"]), "size", ax=ax)
    first, second = ax.lines
    assert first.get_color() != second.get_color()
    assert first.get_linestyle() != second.get_linestyle()


def test_a_heat_map_hatches_the_cell_that_failed(mae, ax):
    assert plots.heatmap(mae, "size", "ridge", norm="log", ax=ax) is ax
    wanted = mae.sortby("size").mean("seed", skipna=False).T
    np.testing.assert_allclose(ax.collections[0].get_array().filled(np.nan), wanted)
    assert [patch.get_xy() for patch in ax.patches] == [(1.5, 0.5)]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["4", "8", "16"]
    assert "1 of 36 runs failed" in ax.figure.axes[1].get_ylabel()


def test_surfaces_put_the_first_coordinate_across():
    page, (line, image) = plots.figure(1, 2)
    plots.surface(lambda x: x[:, 0] ** 2, (0, 2), resolution=3, ax=line)
    assert line.lines[0].get_xydata().tolist() == [[0, 0], [1, 1], [2, 4]]
    plots.surface(lambda x: x[:, 0] + 10 * x[:, 1], ([0, 0], [1, 2]), resolution=2, ax=image)
    assert image.collections[0].get_array().tolist() == [[0, 1], [20, 21]]
    relief = plots.surface(lambda x: x[:, 0], ([0, 0], 1), ax=page.add_subplot(projection="3d"))
    assert relief.get_zlabel() == "value"


def test_a_failed_value_function_is_drawn_as_such(ax):
    plots.surface(lambda x: x[:, 0] * np.nan, ([0, 0], 1), resolution=2, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["not finite at 4 of 4 states"]


def test_a_figure_embeds_truetype_and_leaves_matplotlib_as_it_was(mae):
    before, open_figures = dict(mpl.rcParams.find_all("font|axes")), pyplot.get_fignums()
    page, ax = plots.figure()
    plots.heatmap(mae * np.nan, "size", "ridge", norm="log", ax=ax)
    page.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert dict(mpl.rcParams.find_all("font|axes")) == before
    assert pyplot.get_fignums() == open_figures


def test_without_axes_a_plot_gets_a_pyplot_figure(mae):
    ax = plots.curves(mae, "size", hue="ridge")
    assert pyplot.gcf() is ax.figure
    pyplot.close(ax.figure)


def test_mistakes_are_named(mae, ax):
    with pytest.raises(ValueError, match="also varies along ridge"):
        plots.curves(mae, "size", ax=ax)
    with pytest.raises(ValueError, match="must differ"):
        plots.heatmap(mae, "size", "size", ax=ax)
    with pytest.raises(ValueError, match="needs positive values"):
        plots.heatmap(-mae, "size", "ridge", norm="log", ax=ax)
    with pytest.raises(ValueError, match="one or two dimensions"):
        plots.surface(np.sum, (np.zeros(3), 1), ax=ax)


@pytest.mark.parametrize(
    ("places", "scale"),
    [([0, 1e-6, 1e-3, 1], "symlog"), ([1e-6, 1e-3, 1], "log"), ([1, 50, 100], "linear")],
)
def test_a_new_figure_spreads_out_settings_that_run_in_powers(places, scale):
    values = xr.DataArray(np.ones((3, len(places))), {"seed": range(3), "ridge": places})
    ax = plots.curves(values, "ridge")
    pyplot.close(ax.figure)
    assert ax.get_xscale() == scale
