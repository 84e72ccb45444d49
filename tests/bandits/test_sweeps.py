"""`sweep`, `grid` and `join`, against the simulations that they are made of."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kernax as kx
from kernax import bandits as b
from kernax.bandits._sweeps import folder

KEY, EPSILONS, GAPS = jax.random.key(0), [0.05, 0.3], [0.1, 0.2, 0.4]
SIZES = {"horizon": 60, "n_runs": 6, "checkpoints": 4}


def two_arms(gap):
    return b.Bernoulli([0.5, 0.5 + gap])


def run(key=KEY, epsilons=EPSILONS, **options):
    policies = {"UCB1": b.UCB1(), "greedy": b.grid(b.EpsilonGreedy, epsilon=epsilons)}
    return b.sweep(key, policies, {"two": b.grid(two_arms, gap=GAPS)}, **SIZES | options)


def job(first_run=0, key=KEY, policy=None, gap=0.1, **options):
    policy = policy or b.EpsilonGreedy(0.05)
    return b.simulate(key, policy, two_arms(gap), first_run=first_run, **SIZES | options)


@pytest.mark.parametrize("horizon", [60, 50_000], ids=["side by side", "one by one"])
def test_each_member_equals_its_own_simulation(horizon):
    cell = run(horizon=horizon)["greedy", "two"]
    assert cell.regret.shape == (2, 3, 6, 4)
    for i, j in np.ndindex(2, 3):
        own = job(policy=b.EpsilonGreedy(EPSILONS[i]), gap=GAPS[j], horizon=horizon)
        chex.assert_trees_all_close(jax.tree.map(lambda a, at=(i, j): a[at], cell), own, rtol=1e-6)


def test_new_values_compile_nothing():
    run()
    with jax.no_tracing():
        assert run(epsilons=[0.5, 0.7]).policies["greedy"] == {"epsilon": (0.5, 0.7)}


def test_the_table_has_each_summary():
    result = run()
    frame = pd.DataFrame(result.table())
    assert [*frame] == ["policy", "environment", "epsilon", "gap", "time", "mean", "standard_error"]
    assert len(frame) == 3 * 3 * 4
    assert frame[frame.policy == "UCB1"].epsilon.isna().all()
    rows, summary = frame.query("epsilon == 0.05 and gap == 0.1"), job().summary()
    np.testing.assert_array_equal(rows.time, summary.times)
    np.testing.assert_allclose(rows["mean"], summary.mean, 1e-5)
    np.testing.assert_allclose(rows.standard_error, summary.standard_error, 1e-4)


def test_shapes_priors_and_names_that_collide(tmp_path):
    def prior(mean):
        return lambda key: b.Gaussian(mean + jax.random.normal(key, (2,)))

    arms = b.grid(lambda n, scale: b.Gaussian(np.arange(n), scale), n=np.array([2, 3]), scale=[1])
    worlds = {"fixed": arms, "drawn": b.grid(prior, mean={"low": 0.0})}
    policies = [b.grid(b.UCB1, scale=jnp.array([0.1]))]
    result = b.sweep(KEY, policies, worlds, horizon=20, path=tmp_path)
    own = b.simulate(KEY, b.UCB1(0.1), b.Gaussian([0, 1]), horizon=20)
    np.testing.assert_array_equal(result["UCB1", "fixed"].pulls[0, 0, 0, 0], [*own.pulls[0], 0])
    table = result.table()
    assert (table["policy.scale"][0], table["environment.scale"][0]) == (0.1, 1)
    assert table["environment.mean"][-1] == "low"


def test_it_goes_through_jit_and_files(tmp_path):
    kx.save(tmp_path / "sweep.npz", jax.jit(run)(KEY))
    assert kx.load(tmp_path / "sweep.npz").table() == run().table()


@pytest.mark.slow
def test_on_a_mesh_with_a_bar(mesh, capsys):
    assert run(mesh=mesh, progress=True).table() == run().table()
    assert "9/9" in capsys.readouterr().err


def test_a_killed_sweep_goes_on_from_its_files(tmp_path, monkeypatch):
    write, written = folder.Folder.write, []

    def killed(self, place, runs):
        if len(written) == 5:
            raise KeyboardInterrupt
        written.append(place)
        write(self, place, runs)

    with monkeypatch.context() as patch:
        patch.setattr(folder.Folder, "write", killed)
        with pytest.raises(KeyboardInterrupt):
            run(path=tmp_path)
    first = (tmp_path / "simulation-0-0-0-0.npz").stat()
    assert run(path=tmp_path).table() == run().table()
    assert (tmp_path / "simulation-0-0-0-0.npz").stat().st_mtime_ns == first.st_mtime_ns
    assert run(path=tmp_path).table() == run().table()

    changes = {"key": jax.random.key(1), "n_runs": 7, "first_run": 6, "epsilons": [0.05, 0.4]}
    for name, value in changes.items():
        with pytest.raises(ValueError, match="holds another experiment"):
            run(path=tmp_path, **{name: value})


def test_a_folder_notices_that_a_policy_was_edited(tmp_path):
    def always(arm):
        class Always(b.Policy):
            ARM = arm

            def init(self, problem):
                return None

            def select(self, key, state, context):
                return self.ARM, state

            def update(self, state, feedback):
                return state

        return Always()

    for _ in range(2):
        b.sweep(KEY, always(0), two_arms(0.1), horizon=5, path=tmp_path)
    with pytest.raises(ValueError, match=r"differs in Always\.ARM"):
        b.sweep(KEY, always(1), two_arms(0.1), horizon=5, path=tmp_path)


def test_jobs_join_in_any_order():
    chex.assert_trees_all_equal(b.join([job(6), job(0)]), job(n_runs=12))
    assert b.join([run(first_run=6), run()]).table() == run(n_runs=12).table()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"first_run": 4}, "overlap: 2 runs, from run 4"),
        ({"key": jax.random.key(1)}, "differ in their key"),
        ({"policy": b.EpsilonGreedy(0.06)}, "differ in their key, policy"),
        ({"policy": b.Softmax(0.05)}, "differ in their key, policy"),
        ({"gap": 0.2}, "differ in their key, policy, environment"),
        ({"horizon": 80}, "horizon or checkpoints"),
        ({"until": 30}, "paused"),
    ],
)
def test_join_refuses(other, message):
    with pytest.raises(ValueError, match=message):
        b.join([job(), job(**{"first_run": 6} | other)])


def test_join_tells_schedules_apart_and_labels_have_no_addresses():
    with pytest.raises(ValueError, match="differ in their key, policy"):
        b.join(
            [
                job(policy=b.EpsilonGreedy(lambda t: 1 / t)),
                job(6, policy=b.EpsilonGreedy(lambda t: 2 / t)),
            ]
        )
    schedules = [jax.tree_util.Partial(jnp.minimum, 0.5)]
    assert b.grid(b.EpsilonGreedy, epsilon=schedules).axes == (("epsilon", ("minimum(0.5)",)),)


def test_a_bad_member_is_named_before_anything_is_played(tmp_path):
    with pytest.raises(ValueError, match=r"(?s)within \[0, 1\].*greedy, epsilon = 2"):
        run(epsilons=[0.1, 2], path=tmp_path / "sweep")
    with pytest.raises(ValueError, match=r"(?s)assumes bernoulli.*Thompson against Gaussian"):
        b.sweep(KEY, [b.UCB1(), b.Thompson()], [b.Gaussian([0, 1])], horizon=9, path=tmp_path / "a")
    assert not any(tmp_path.iterdir())


def test_a_member_that_fails_while_it_plays_raises_with_its_cause():
    tables = b.grid(lambda top: b.RewardTable(np.full((9, 2), top)), top=[1, 2])
    with pytest.raises(ValueError, match=r"(?s)outside the range.*top = 2"):
        b.sweep(KEY, b.Exp3(), tables, horizon=9)


@pytest.mark.parametrize(
    ("values", "message"), [(0.1, "must be a list"), ([], "at least one"), ([1, 1.0], "alike")]
)
def test_grid_refuses(values, message):
    with pytest.raises((TypeError, ValueError), match=message):
        b.grid(b.UCB1, scale=values)
