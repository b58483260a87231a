import io
from unittest import mock

import matplotlib as mpl
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.backends.backend_agg import RendererAgg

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


def drawn(page):
    """Each line of text on a figure: as it shows, or for a formula, in a list."""
    with mock.patch.object(RendererAgg, "draw_text", autospec=True) as draw:
        page.savefig(io.BytesIO(), format="png")
    calls = [(call.args[4].lstrip("\u200b"), call.kwargs["ismath"]) for call in draw.call_args_list]
    return [[text] if is_formula else text for text, is_formula in calls]


@pytest.mark.parametrize("text", ["$5_$", "_base", "$x$", r"a\$b\nope$", "$5 to $10"])
def test_text_from_the_data_shows_as_it_is(text):
    x, hue, name = f"{text} x", f"{text} hue", f"{text} name"
    labels = {"seed": [0, 1], x: [f"{text} tick", "b"], hue: [text, "c"]}
    values = xr.DataArray(np.ones((2, 2, 2)), labels, name=name)
    for plot in (plots.curves, plots.heatmap):
        page, ax = plots.figure()
        plot(values, x, **{"hue" if plot is plots.curves else "y": hue}, ax=ax)
        assert all(each in drawn(page) for each in [text, x, name, f"{text} tick"])


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        *((x, x) for x in ["$5_$", "_base", "$5 to $10", "$5-$10", r"$\nope$", "_a $"]),
        ("a\x1bb\udce9", r"a\x1bb\udce9"),
        (r"\$5", "$5"),
        (r"TD($\lambda$)", [r"TD($\lambda$)"]),
    ],
)
def test_a_label_shows_as_it_is_but_for_valid_formulas(mae, label, shown):
    page, axes = plots.figure(1, 4)
    plots.curves(mae.isel(ridge=0), "size", label=label, ax=axes[0])
    plots.heatmap(mae.fillna(1), "size", "ridge", label=label, ax=axes[1])
    plots.surface(lambda x: x[:, 0], ([0, 0], 1), resolution=2, label=label, ax=axes[2])
    plots.surface(lambda x: x[:, 0], (0, 1), resolution=2, label=label, ax=axes[3])
    assert drawn(page).count(shown) == 4
    page.legend()
    assert drawn(page).count(shown) == 6
