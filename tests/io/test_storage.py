import inspect
import json
import subprocess
import sys
import zipfile
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import lstd_jax as lj
from lstd_jax.core.stored import CLASSES
from lstd_jax.io import storage
from lstd_jax.io.migrations import VERSION
from tests.features.test_custom import flax_nnx
from tests.io.test_logs_as_saved import Trap
from tests.stored import make
from tests.stored.make import BUMPS, LEARNERS, POINTS

STORED, LATEST = make.HERE / "version1", make.HERE / f"version{VERSION}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


@pytest.fixture
def value():
    return lj.ValueFunction(BUMPS, [1.0, 2.0, 3.0])


def assert_identical(loaded, obj):
    assert jax.tree.structure(loaded) == jax.tree.structure(obj)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(obj), strict=True):
        assert type(ours) is type(theirs)
        assert jax.typeof(ours) == jax.typeof(theirs)
        assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as file:
        members = {member: file.read(member) for member in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for member, content in members.items():
            file.writestr(member, change(content) if member == name else content)


def test_names_and_fields_are_pinned():
    """If this fails after a rename, add a format version: users' files still have the old name."""
    pinned = json.loads((LATEST / "classes.json").read_text())
    assert {name: set(fields) for name, fields in make.layout().items()} == {
        name: set(fields) for name, fields in pinned.items()
    }


def test_every_public_class_is_in_the_catalogue():
    modules = [lj, lj.features, lj.kernels, lj.policies, lj.envs]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {each for each in public if inspect.isclass(each) and issubclass(each, eqx.Module)}
    concrete = {each for each in classes if not inspect.isabstract(each)}
    assert concrete - set(CLASSES.values()) == set()
    learners = {each for each in concrete if issubclass(each, lj.Learner)}
    assert learners == set(map(type, LEARNERS.values()))
    maps = {each for each in concrete if issubclass(each, lj.features.FeatureMap)}
    tried = {type(value.features) for value, _ in lj.load(LATEST / "values.npz")}
    assert maps - tried == {lj.features.Constant, lj.features.Custom}


@pytest.mark.parametrize("folder", [STORED, LATEST], ids=["first", "latest"])
def test_stored_values_and_policies_still_work(folder):
    for value, expected in lj.load(folder / "values.npz"):
        np.testing.assert_allclose(value(POINTS), expected, rtol=1e-9, atol=1e-12)
    for policy, expected in lj.load(folder / "policies.npz"):
        np.testing.assert_allclose(policy.probabilities(POINTS[2]), expected, rtol=1e-9)


@pytest.mark.parametrize("name", LEARNERS)
def test_learners_carry_on(name, path):
    for version in range(1 if name in make.VERSION_1 else 2, VERSION + 1):
        stored, expected = lj.load(make.HERE / f"version{version}" / f"{name}.npz")
        np.testing.assert_allclose(make.carry_on(**stored), expected, rtol=1e-7, equal_nan=False)

    run, result = make.paused(LEARNERS[name])
    lj.save(path, run)
    assert_identical(lj.load(path), run)
    np.testing.assert_array_equal(make.carry_on(**lj.load(path)), result)


class Checkpoint(NamedTuple):
    learner: Any
    state: Any


@pytest.mark.slow
def test_version_1_states_in_float32_and_in_ones_own_objects_carry_on(float32, path):
    """The file was written by release 0.1.0, with `paused` for each learner."""
    first, _ = make.halves()
    like = {name: Checkpoint(each, each.init(first)) for name, each in make.VERSION_1.items()}
    stored = lj.load(STORED / "float32_in_own_objects.npz", like=like)
    assert stored.keys() == like.keys()
    lj.save(path, stored)
    for checkpoint, rest, expected in lj.load(path, like=like).values():
        np.testing.assert_allclose(
            make.carry_on(*checkpoint, rest), expected, rtol=1e-3, equal_nan=False
        )


JOINED = lj.features.Join(make.TILES, lj.features.OneHot(2))
ON_JOINED = {
    "lstd": lj.LSTD(JOINED, gamma=0.9, trace_decay=0.5, ridge=0.01),
    "brm": lj.BRM(JOINED, gamma=0.9),
    "td": lj.TD(JOINED, gamma=0.9, step_size=0.1, trace_decay=0.5),
    "recursive_lstd": lj.RecursiveLSTD(JOINED, gamma=0.9, ridge=0.1),
}


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float64"])
def test_version_1_states_on_a_join_of_tilings_carry_on_with_new_learners(dtype, path):
    """Release 0.1.0, in which this join was dense, wrote the file from `make.halves`.

    Its two checkpoints differ only in their states.
    """
    halves = {
        to: jax.tree.map(lambda x, to=to: x.astype(to) if x.dtype == float else x, make.halves())
        for to in ["float32", "float64"]
    }
    like = [
        Checkpoint(None, {name: each.init(first) for name, each in ON_JOINED.items()})
        for first, _ in halves.values()
    ]
    states, checkpoint, expected = lj.load(STORED / "joined_tiles.npz", like=like)[dtype]
    assert_identical(checkpoint.state, states)
    lj.save(path, checkpoint)
    for name, state in lj.load(path, like=like).state.items():
        values = make.carry_on(ON_JOINED[name], state, halves[dtype][1])
        assert values.dtype == dtype
        tolerance = 1e-3 if dtype == "float32" else 1e-7
        np.testing.assert_allclose(values, expected[name], rtol=tolerance, equal_nan=False)


def test_a_field_with_a_default_may_be_absent_from_a_file(path):
    lj.save(path, lj.LSTD(BUMPS, gamma=0.9, emphatic=True))
    assert lj.load(path).emphatic is True
    rewrite(path, "manifest.json", lambda content: content.replace(b', "emphatic": true', b""))
    assert lj.load(path).emphatic is False


def test_a_list_of_a_million_floats_round_trips(path, monkeypatch):
    lj.save(path, numbers := np.random.default_rng(0).random(1_000_000).tolist())
    assert lj.load(path) == numbers
    monkeypatch.setattr(storage, "_MAX_MANIFEST_BYTES", 1000)
    with pytest.raises(ValueError, match="long lists of numbers as arrays"):
        lj.save(path, numbers[:100])


@pytest.mark.slow
def test_another_process_carries_on_bit_for_bit(path):
    runs, results = zip(
        *(make.paused(LEARNERS[name]) for name in ["lstd", "lssvm", "td"]), strict=True
    )
    lj.save(path, runs)
    script = (
        "import sys, jax; jax.config.update('jax_enable_x64', True)\n"
        "import lstd_jax as lj; from tests.stored.make import carry_on\n"
        "lj.save(sys.argv[1], tuple(carry_on(**run) for run in lj.load(sys.argv[1])))"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=make.HERE.parents[1])
    assert_identical(lj.load(path), results)


def test_round_trips(path):
    tasks = [lj.envs.PuddleGrid(), lj.envs.CartPole(), lj.envs.BoyanChain().features()]
    plain = {"step": 3, "more": [None, 0.1], "weak": jnp.full(2, 1.0), "single": np.float32(2)}
    obj = make.value_functions(), make.policies(), tasks, plain
    lj.save(path, obj)
    assert_identical(lj.load(path), obj)


def test_dicts_may_have_keys_of_any_storable_kind(path, value):
    keys = ["best", 8, 0.5, None, ("elm", 16), np.int64(32), np.float64(0.1), np.str_("last")]
    lj.save(path, {"values": dict.fromkeys(keys, value)})
    loaded = lj.load(path)["values"]
    assert list(map(hash, loaded)) == list(map(hash, keys))
    assert_identical([loaded[key] for key in keys], [value] * len(keys))
    with jax.enable_x64(False), pytest.warns(UserWarning, match="jax_enable_x64"):
        lj.load(path)


def test_random_keys_round_trip(path):
    lj.save(path, key := jax.random.key(7))
    assert lj.load(path) == key


def wave(x):
    return jnp.sin(x * jnp.arange(3))


class Layer(eqx.Module):
    gain: jax.Array

    def __call__(self, x):
        return self.gain * x


class Doubling(lj.features.FeatureMap):
    gain: jax.Array
    dim = capacity = 1

    def encode(self, observation):
        return self.gain * observation


def test_like_supplies_a_function(path):
    value = lj.ValueFunction(lj.features.Custom(wave, dim=1), [1.0, 2.0, 3.0])
    lj.save(path, value)
    for like in [wave, value, lj.TD(wave, gamma=0.5, step_size=0.1, optimizer=optax.lion)]:
        assert_identical(lj.load(path, like=like), value)
    with pytest.raises(ValueError, match=r"your own 'function'.*like="):
        lj.load(path)
    with pytest.raises(ValueError, match="gives 1 features, but the saved one gave 3"):
        lj.load(path, like=jnp.cos)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:flax")
def test_version_1_took_the_parameters_behind_a_networks_method_from_like(path):
    nnx = flax_nnx()
    method = nnx.Linear(1, 3, rngs=nnx.Rngs(0)).__call__
    # To version 1, a method was a plain function like this one.
    lj.save(path, value := lj.ValueFunction(lambda x: method(x), [1.0, 2.0, 3.0]))
    rewrite(
        path,
        "manifest.json",
        lambda text: text.replace(b'"version": %d' % VERSION, b'"version": 1'),
    )
    np.testing.assert_allclose(lj.load(path, like=method)(POINTS), value(POINTS))


def test_like_gives_code_and_the_file_gives_numbers(path):
    def built(gain):
        policy = lj.policies.EpsilonGreedy(Layer(gain), 0.1)
        kernel = lj.kernels.Custom(jnp.dot)
        learner = lj.TD(Doubling(gain), gamma=0.5, step_size=0.1, optimizer=optax.lion)
        return policy, kernel, learner

    lj.save(path, obj := built(jnp.ones(1)))
    blank = jnp.zeros(1)
    assert_identical(lj.load(path, like=built(blank)), obj)
    with pytest.raises(ValueError, match=r"\(2 in all\).*has 1"):
        lj.load(path, like=built(blank)[::2])


def test_float64_is_never_narrowed_in_silence(value, path):
    lj.save(path, value)
    expected = value(POINTS)
    with jax.enable_x64(False):
        with pytest.warns(UserWarning, match="jax_enable_x64"):
            np.testing.assert_allclose(lj.load(path)(POINTS), expected, rtol=1e-5)
        with pytest.raises(ValueError, match="cannot continue"):
            lj.load(STORED / "lstd.npz")


def test_a_failed_save_leaves_the_old_file(value, path, monkeypatch):
    lj.save(path, value)
    before = path.read_bytes()

    def full(*args, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(OSError, match="No space"):
        lj.save(path, BUMPS)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_what_cannot_be_stored_is_refused(value, path):
    with pytest.raises(ValueError, match="path first"):
        lj.save(value, path)
    for obj, message in [(wave, "nothing to store"), ({1}, "a set cannot be stored")]:
        with pytest.raises(ValueError, match=message):
            lj.save(path, obj)
    with pytest.raises(ValueError, match="under jit"):
        jax.jit(lambda value: lj.save(path, value))(value)


def test_damage_anywhere_is_an_error_or_harmless(value, path):
    lj.save(path, value)
    whole, errors = path.read_bytes(), 0
    for at in range(0, len(whole), 13):
        path.write_bytes(whole[:at])
        with pytest.raises(ValueError, match="damaged"):
            lj.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            loaded = lj.load(path)
        except ValueError:
            errors += 1
        else:
            assert_identical(loaded, value)
    assert errors > len(whole) / 13 / 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"version": {VERSION}', '"version": 99', "version 99, which is newer .* upgrade"),
        ('"rbf features"', '"os.system"', "needs a newer lstd_jax"),
        ('"centers"', '"__class__"', "does not have the fields"),
        ('"shape": [3]', '"shape": [4]', "not as the manifest describes"),
        ('"shape": [3]', '"shape": [300000000000]', "too large"),
    ],
)
def test_an_altered_manifest_is_refused(old, new, message, value, path):
    lj.save(path, value)
    rewrite(path, "manifest.json", lambda content: content.decode().replace(old, new))
    with pytest.raises(ValueError, match=message):
        lj.load(path)


def test_pickles_are_never_loaded(path, tmp_path):
    np.save(tmp_path / "trap.npy", np.array([Trap(tmp_path / "ran")]))
    lj.save(path, np.ones(1))
    rewrite(path, "0.npy", lambda _: (tmp_path / "trap.npy").read_bytes())
    rewrite(path, "manifest.json", lambda content: content.replace(b"float64", b"object"))
    with pytest.raises(ValueError, match="pickled"):
        lj.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("gamma", [0.99, 1])
def test_a_version_1_state_on_tiles_is_guarded_like_a_new_one(gamma):
    stored, _ = lj.load(STORED / "lstd_sparse.npz")
    learner = lj.LSTD(make.TILES, gamma=gamma, forgetting=0.1)
    rows = lj.Transitions(state=np.zeros(99), reward=np.ones(99), next_state=np.zeros(99))
    value = learner.solve(learner.update(stored["state"], rows))
    if gamma == 1:
        assert value.status == lj.Status.SINGULAR
    else:
        assert value.check()([0.0]) == pytest.approx(100)


class Shifted(lj.features.FeatureMap):
    dim = capacity = 1

    def encode(self, observation):
        return observation + self.shift


def test_like_must_give_the_numbers_that_the_saved_code_gave(path, monkeypatch):
    def built(shift):
        monkeypatch.setattr(Shifted, "shift", shift, raising=False)
        yield lj.ValueFunction(lambda x: jnp.roll(jnp.append(x, 1.0), shift), [4.0, -6.0])
        yield lj.features.Custom(lambda x: x[1] + shift == jnp.arange(4), dim=2)
        yield lj.features.Join(BUMPS, Shifted())
        yield lj.LSSVM(lambda x, y: jnp.exp(-(1 + shift) * abs(x - y).sum()), gamma=0.5)
        yield lj.policies.EpsilonGreedy(lambda x: jnp.append(x[0], shift), 0.1)

    for index in range(5):
        lj.save(path, list(built(0))[index])
        lj.load(path, like=list(built(0))[index])
        with pytest.raises(ValueError, match="other numbers than the one that was saved"):
            lj.load(path, like=list(built(1))[index])


def test_a_fit_is_saved_with_its_function_as_it_was(path):
    def features(x):
        return gain * x

    gain = 1.0
    value = lj.LSTD(features, gamma=0.5).fit(make.halves()[0])
    gain = 2.0
    lj.save(path, value)
    with pytest.raises(ValueError, match="variables that it reads as they were"):
        lj.load(path, like=features)
    gain = 1.0
    np.testing.assert_array_equal(lj.load(path, like=features)(POINTS), value(POINTS))


def test_save_replaces_no_file_but_its_own(value, path):
    with path.open("wb") as file:
        np.savez(file, reward=np.arange(3))
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="was not written by"):
        lj.save(path, value)
    assert path.read_bytes() == before
