import html
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from markdown_it import MarkdownIt

import lstd_jax as lj
from lstd_jax.sweeps.files.experiment import Experiment
from lstd_jax.sweeps.files.summary import report
from lstd_jax.sweeps.files.tables import Tables

EXAMPLES = Path(__file__).parents[2] / "experiments" / "sweeps"
TD = 'name = "TD"\ngamma = 0.85\nstep_size = 0.1\n'
USUAL = {
    "env": 'name = "HopWorld"\ndim = 1',
    "features": 'name = "ELM"\nsize = 4',
    "learner": 'name = "LSTD"\ngamma = 0.85',
    "rollout": "steps = 64",
}
LOG = {"env": "", "rollout": "", "log": f"path = '{EXAMPLES / 'log.csv'}'"}


@pytest.fixture
def read(tmp_path):
    def read(top="seeds = 2", encoding="utf-8", **tables):
        parts = [f"[{name}]\n{text}" for name, text in (USUAL | tables).items() if text]
        (tmp_path / "sweep.toml").write_text("\n".join([top, *parts]), encoding=encoding)
        return Tables.read(tmp_path / "sweep.toml")

    return read


@pytest.mark.parametrize(
    ("file", "grid", "static"),
    [
        ("hopworld_elm", ["size", "ridge"], ["activation"]),
        ("boyan_learners", ["trace_decay", "step_size"], ["learner"]),
        ("puddle_lssvm", ["lengthscale", "novelty"], []),
        ("log_elm", ["size", "ridge"], []),
    ],
)
def test_the_examples_map_every_axis_that_can_be_traced(file, grid, static):
    experiment = Experiment(Tables.read(EXAMPLES / f"{file}.toml"))
    assert (list(experiment.grid), list(experiment.static)) == (grid, static)


def test_a_sweep_on_a_log_gives_what_cross_validate_gives(read, tmp_path):
    random = np.random.default_rng(0)
    log = {"x": random.random(60), "y": np.full(60, 3.0), "pay": random.normal(size=60)}
    np.savez(tmp_path / "mine.npz", **log, done=random.random(60) < 0.25)
    tables = read(
        **LOG | {"log": 'path = "mine.npz"\nstate = ["x", "y"]\nreward = "pay"'},
        learner='name = "LSTD"\ngamma = 0.85\nridge = [0.1, 10]',
        score="folds = 3\ntrace_decay = 0.5",
    )
    result = Experiment(tables).sweep(progress=False)

    data = lj.read_transitions(tmp_path / "mine.npz", state=["x", "y"], reward="pay")
    bounds = [log["x"].min(), 3], [log["x"].max(), 6]
    features = lj.features.ELM.sample(jax.random.split(jax.random.key(1))[1], bounds, 4)
    learners = [lj.LSTD(features, gamma=0.85, ridge=ridge) for ridge in (0.1, 10)]
    expected = [lj.cross_validate(x, data, folds=3, trace_decay=0.5).mean() for x in learners]
    np.testing.assert_allclose(result["score"].sel(seed=1), expected, rtol=1e-9)
    made = report("title", result, tables.source, tables.problem_axes)
    assert (list(made.results), list(made.figures)) == (
        ["seed", "ridge", "score", "status"],
        ["score"],
    )
    assert "Every seed has the same log" in made.summary
    assert "mae" not in made.summary
    assert "95% low" in made.summary
    one_seed = report("title", result.isel(seed=[0]), tables.source, tables.problem_axes)
    assert "| ridge | mean | failed |" in one_seed.summary


@pytest.mark.slow
def test_a_task_with_no_true_value_is_scored_and_too_few_episodes_are_a_status(read):
    tables = read(env='name = "CartPole"', rollout="steps = 256", score="folds = [2, 200]")
    with pytest.warns(RuntimeWarning, match="INVALID"):
        result = Experiment(tables).sweep(progress=False)
    assert tables.problem_axes == ["folds"]
    assert result["status"].values.tolist() == [[lj.Status.OK, lj.Status.INVALID]] * 2
    assert np.isnan(result["score"]).values.tolist() == [[False, True]] * 2


def test_shapes_are_static_and_keys_that_clash_get_their_table(read):
    tiles = Experiment(read(features='name = "Tiles"\ntiles = [2, 3]\ntilings = 2'))
    assert (tiles.grid, tiles.static) == ({}, {"tiles": [2, 3]})
    both = read(env='name = "RandomWalk"\nsize = [5, 7]', features='name = "ELM"\nsize = [2, 3]')
    assert list(both.axes) == ["env_size", "features_size"]


def test_the_keys_choose_the_constructor(read):
    for keys, wanted in [
        ("per_axis = 3", lj.features.RBF.grid),
        ("size = 3\nlengthscale = 1", lj.features.RBF.kmeans),
        ("centers = [[0, 1]]\nlengthscale = 1", lj.features.RBF),
    ]:
        assert read(features=f'name = "RBF"\n{keys}').maker("features", {}).make == wanted


def test_kernels_and_optimizers_are_named_by_strings(read):
    tables = read(
        features='name = "Nystrom"\nkernel = "Matern"\nsmoothness = 0.5\nlengthscale = 2\n'
        "novelty = 0.1\ncapacity = 4",
        learner='name = "TD"\ngamma = 0.5\nstep_size = 0.1\noptimizer = "adam"',
        encoding="utf-8-sig",
    )
    features = jax.eval_shape(lambda x: tables.build("features", {}, states=x), jnp.zeros((2, 1)))
    assert features.kernel.smoothness == 0.5
    assert tables.build("learner", {}, features=jnp.sin).optimizer is optax.adam


def test_a_new_learner_and_feature_map_need_only_be_exported(read, monkeypatch):
    class Line(lj.features.FeatureMap):
        slope: float
        dim = capacity = 1

        def encode(self, observation):
            return self.slope * observation

    class Guess(lj.Learner):
        features: Line
        gamma: float
        weight: float = 1.0

        def init(self, data):
            return ()

        def update(self, state, data):
            return state

        def solve(self, state):
            return lj.ValueFunction(self.features, [self.weight])

    for module, kind in [(lj, Guess), (lj.features, Line)]:
        monkeypatch.setattr(module, kind.__name__, kind, raising=False)
        monkeypatch.setattr(module, "__all__", [*module.__all__, kind.__name__])
    tables = read(
        env='name = "BoyanChain"',
        features='name = "Line"\nslope = [1, 2]',
        learner='name = "Guess"\ngamma = 1\nweight = [-1, -2]',
    )
    # The chain's value is -2s, and its states 1 to 12 have the mean 6.5.
    mae = Experiment(tables).sweep(progress=False).mae
    np.testing.assert_allclose(mae.sel(seed=0), [[6.5, 0], [0, 13]], atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"top": "seed = 2"}, "'seed'; did you mean 'seeds'"),
        ({"top": ""}, "needs seeds"),
        ({"top": "seeds = "}, "must be TOML.*line 1"),
        ({"encoding": "utf-16"}, "saved as UTF-8"),
        ({"rollouts": "steps = 1"}, "did you mean 'rollout'"),
        ({"rollout": ""}, r"needs one table \[rollout\]"),
        ({"rollout": "step = 8"}, "did you mean 'steps'"),
        ({"log": 'path = "log.csv"'}, r"remove \[env\] and \[rollout\]"),
        (LOG | {"log": 'ends = "truncated"'}, "needs one path"),
        (LOG | {"log": 'path = "log.csv"\nrewrad = "r"'}, "did you mean 'reward'"),
        (LOG | {"features": 'name = "task"'}, "a log has no features"),
        (LOG | {"score": "fold = 3"}, "did you mean 'folds'"),
        (LOG | {"score": "folds = 400"}, "400 folds need at least 400 episodes"),
        ({"top": "seeds = 2\nscore = true"}, r"needs one table \[score\]"),
        ({"rollout": "lanes = 8"}, "needs steps"),
        ({"env": 'name = "hop_world"'}, "did you mean 'HopWorld'"),
        ({"env": 'nmae = "HopWorld"'}, "did you mean 'name'"),
        ({"env": 'name = "HopWorld"'}, "needs dim"),
        ({"env": 'name = "HopWorld"\ndim = "2"'}, "dim must hold real numbers"),
        ({"env": 'name = "CartPole"'}, "no true_value"),
        ({"env": 'name = "HopWorld"\ndim = 1e9'}, "dim must be at most 65,536"),
        ({"env": 'name = "HopWorld"\ndim = 5000'}, "at most 256 for evaluation_states"),
        ({"env": 'name = "PuddleGrid"\nsize = 100_000'}, "10,000,000,000 states"),
        ({"env": 'name = "PuddleGrid"\nsize = 10_000'}, "too many to list"),
        ({"env": 'name = "PuddleGrid"\nsize = 600'}, "too many to hold"),
        ({"env": 'name = "RandomWalk"\njump = 1e9'}, "too many to hold"),
        ({"rollout": "steps = 1e10"}, "steps must be at most"),
        ({"learner": f'{TD}optimizer = "lbfgs"'}, "'lbfgs' needs more than a step size"),
        ({"learner": f'{TD}optimizer = "newton"'}, "the choices are (?!.*lbfgs).*adam"),
        ({"features": 'name = "RBF"\nsise = 4\nlengthscale = 1'}, "did you mean 'size'"),
        ({"features": 'name = "RBF"\nsize = 4\nper_axis = 2'}, "RBF.grid, which takes no size"),
        ({"features": 'name = "ELM"\nsize = []'}, "size in .features. is empty"),
        ({"features": 'name = "ELM"\nsize = [2, 2]'}, "repeated value 2"),
        ({"features": 'name = "ELM"\nsize = [2, 2.5, 3]'}, "size must be a whole number"),
        ({"features": 'name = "ELM"\nsize = [2, inf]'}, "must be a whole number"),
        ({"features": 'name = "Nystrom"\nsmoothness = 0.5'}, "unknown key 'smoothness'"),
        ({"features": 'name = "Gaussian"\nlengthscale = 1'}, "LSTD needs .* a feature map"),
        ({"features": 'name = "task"'}, "no features of its own"),
        ({"learner": 'name = "LSDT"'}, "did you mean 'LSTD'"),
        ({"learner": 'name = "LSTD"'}, "needs gamma"),
        ({"learner": 'name = "LSSVM"\ngamma = 0.85'}, "LSSVM needs .* a kernel"),
        ({"learner": 'name = "LSTD"\ngamma = 0.85\nrigde = 1'}, "did you mean 'ridge'"),
        ({"learner": 'name = "LSTD"\ngamma = 0.85\nridge = [1, -1]'}, "ridge must lie in"),
        ({"learner": 'name = "LSTD"\ngamma = 0.85\nridge = true'}, "cannot be true or false"),
    ],
)
def test_mistakes_are_named(read, changes, cause):
    with pytest.raises(ValueError, match=cause):
        Experiment(read(**changes)).sweep(progress=False)


@pytest.mark.parametrize("shape", [(1,), (3, 1), (1, 2, 2, 2), (4, 2, 9, 2)])
def test_a_report_of_any_shape_shows_its_failures(shape):
    dims = ["seed", "a", "b", "c"][: len(shape)]
    status = np.arange(np.prod(shape)).reshape(shape) == 0
    outputs = {"mae": (dims, np.where(status, np.nan, 1)), "status": (dims, status.astype(int))}
    result = xr.Dataset(outputs, dict(zip(dims, map(range, shape), strict=True)), {"dtype": "f"})
    made = report("title", result, "seeds = 1", [])
    assert f"In 1 of {status.size} runs, status is SINGULAR" in made.summary
    assert made.results.status.tolist() == ["SINGULAR"] + ["OK"] * (status.size - 1)
    assert list(made.figures) == ["mae", "sensitivity"][: 1 + (len(shape) > 2)]
    if len(shape) == 4:
        title = made.figures["sensitivity"].axes[0].get_title()
        assert f"1 of all {status.size} runs failed" in title


def test_labels_stay_text_in_a_report():
    labels = {"seed": [0, 1], "task": ["<i>", "$5_$"], "kind": ["a|b", "*c*"], "z": ["$x_$", "_y"]}
    mae = xr.DataArray(np.ones((2, 2, 2, 2)), labels)
    result = xr.Dataset({"mae": mae, "status": 0 * mae.astype(int)}, attrs={"dtype": "f"})
    made = report("title", result, "seeds = 1", ["task", "z"])
    page = MarkdownIt().enable("table").render(made.summary)
    for label in [*labels["task"], *labels["kind"], *labels["z"]]:
        assert f"<td><code>{html.escape(label)}</code></td>" in page
    assert "<i>" not in page
    for figure in made.figures.values():
        figure.draw_without_rendering()


def test_no_choice_is_made_among_problems(read):
    tables = read(
        env='name = "HopWorld"\ndim = [1, 2]',
        learner='name = "LSTD"\ngamma = 0.85\nridge = [1, 2, 3]',
        rollout="steps = [8, 16]",
    )
    labels = {"seed": [0, 1], "ridge": [1, 2, 3], "dim": [1, 2], "steps": [8, 16]}
    grid = xr.Dataset(coords=labels)
    mae = (0 * grid.seed + abs(grid.ridge - grid["dim"]) + grid["dim"]) / grid.steps
    result = xr.Dataset({"mae": mae, "status": 0 * mae.astype(int)}, attrs={"dtype": "f"})
    made = report("title", result, tables.source, tables.problem_axes)
    for dim in (1, 2):
        choice = f"At dim = {dim}, steps = 8: The first half of the seeds choose ridge = {dim}."
        assert choice in made.summary
    assert "for steps = 8" in made.figures["mae"].axes[0].get_title()
