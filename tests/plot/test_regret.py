"""The curves, bands and bound are the simulation's own numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import kernax as kx
from kernax import plot

TIMES = np.array([10, 20, 40])
REGRET = np.random.default_rng(0).exponential(size=(2, 9, 3)).cumsum(axis=2)


def simulation(regret, status=kx.Status.CONVERGED):
    sweep = np.shape(regret)[:-2]
    info = kx.Info(np.full(sweep, int(status)), np.full(sweep, 40), np.zeros(sweep))
    pulls = np.zeros((*np.shape(regret)[:-1], 2))
    return kx.bandits.Simulation(np.broadcast_to(TIMES, (*sweep, 3)), regret, regret, pulls, info)


def limits(band):
    corners = band.get_paths()[0].vertices
    heights = [corners[corners[:, 0] == time, 1] for time in TIMES]
    return [min(h) for h in heights], [max(h) for h in heights]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("given", ["dict", "sweep", "two calls"])
def test_means_within_the_central_share_of_runs(ax, given):
    options = {"coverage": 0.5, "ax": ax}
    if given == "dict":
        assert plot.regret({"a": simulation(REGRET[0]), 2: simulation(REGRET[1])}, **options) is ax
    elif given == "sweep":
        plot.regret(simulation(REGRET), label=["a", 2], **options)
    else:
        plot.regret(simulation(REGRET[0]), label="a", **options)
        plot.regret(simulation(REGRET[1]), label="2", **options)
    assert sorted(legend(ax)) == ["2", "50% of runs", "a"]
    for line, band, regret in zip(ax.lines, ax.collections, REGRET, strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [TIMES, regret.mean(axis=0)])
        np.testing.assert_allclose(limits(band), np.sort(regret, axis=0)[[2, 6]])


def test_confidence_interval_of_the_mean(ax):
    plot.regret(simulation(REGRET[0]), band="mean", coverage=0.95, ax=ax)
    expected = stats.ttest_1samp(REGRET[0], 0).confidence_interval(0.95)
    np.testing.assert_allclose(limits(ax.collections[0]), expected)
    assert legend(ax) == ["95% interval of the mean"]


@pytest.mark.parametrize(("n_runs", "band"), [(1, "mean"), (9, None)])
def test_no_band(ax, n_runs, band):
    plot.regret(simulation(REGRET[0, :n_runs]), band=band, ax=ax)
    assert (len(ax.lines), len(ax.collections), ax.get_legend()) == (1, 0, None)


def test_paused_simulation_beside_the_lai_robbins_line(ax):
    arms, policy = kx.bandits.Gaussian([0.0, 0.5]), kx.bandits.UCB1()
    options = {"horizon": 40, "n_runs": 4, "checkpoints": TIMES, "until": 25}
    runs = kx.bandits.simulate(jax.random.key(0), policy, arms, **options)
    curve, bound = plot.regret(runs, lai_robbins=arms, ax=ax).lines
    np.testing.assert_allclose(curve.get_xydata().T, [[10, 20], np.mean(runs.regret, 0)[:2]])
    times, heights = bound.get_data()
    np.testing.assert_allclose(times[[0, -1]], [10, 20])
    np.testing.assert_allclose(heights, 2 / 0.5 * np.log(times), rtol=1e-6)


ONE, SWEEP = simulation(REGRET[0]), simulation(REGRET)


@pytest.mark.parametrize(
    ("runs", "options", "error", "message"),
    [
        (REGRET[0], {}, TypeError, "runs must be a Simulation"),
        ({"a": REGRET[0]}, {}, TypeError, "runs must be a Simulation"),
        ({}, {}, ValueError, "is empty"),
        ({"a": ONE}, {"label": "b"}, TypeError, "keys are the names"),
        ({"a": SWEEP}, {}, ValueError, "is a batch"),
        (SWEEP, {"label": "ab"}, ValueError, "a list of 2 names"),
        (ONE, {"label": ["a", "b"]}, ValueError, "label must be one name"),
        (simulation(REGRET[0], kx.Status.INVALID_INPUT), {}, ValueError, "INVALID_INPUT"),
        (simulation(REGRET[0] * np.nan), {}, ValueError, "before its first checkpoint"),
        (ONE, {"band": "std"}, ValueError, "band must be one of"),
        (ONE, {"coverage": 95}, ValueError, "between 0 and 1"),
        (ONE, {"lai_robbins": True}, TypeError, "lai_robbins must be"),
    ],
)
def test_refusals_draw_nothing(ax, runs, options, error, message):
    with pytest.raises(error, match=message):
        plot.regret(runs, ax=ax, **options)
    assert not ax.has_data()


def test_traced_input_is_refused(ax):
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda runs: plot.regret(runs, ax=ax), SWEEP)
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda values: plot.spectrum(values, ax=ax), jnp.ones(3))


@pytest.fixture(scope="module")
def swept():
    b = kx.bandits
    policies = {"$5": b.EpsilonGreedy(1.0), "greedy": b.grid(b.EpsilonGreedy, epsilon=[0.3, 0.01])}
    arms = {"two": b.grid(lambda gap: b.Bernoulli([0.5, 0.5 + gap]), gap=[0.1, 0.2])}
    return b.sweep(jax.random.key(0), policies, arms, horizon=50, n_runs=5)


def test_a_sweep_has_a_panel_for_each_environment_and_lines_that_differ_without_colour(swept):
    axes = plot.regret(swept)
    assert [ax.get_title() for ax in axes] == ["two, gap = 0.1", "two, gap = 0.2"]
    names = [text.get_text() for text in axes[0].figure.legends[0].get_texts()]
    assert names == ["$5", "greedy, epsilon = 0.3", "greedy, epsilon = 0.01", "80% of runs"]
    expected = swept["greedy", "two"].regret[0, 1].mean(axis=0)
    np.testing.assert_allclose(axes[1].lines[1].get_ydata(), expected, 1e-6)
    assert len({line.get_marker() for line in axes[0].lines}) == 3


def test_a_sweep_against_a_parameter_of_either_side(swept, ax):
    final = swept["greedy", "two"].regret[..., -1].mean(axis=-1)
    assert plot.regret(swept, against="gap", ax=ax) is ax
    np.testing.assert_allclose(ax.lines[2].get_xydata().T, [[0.1, 0.2], final[1]], 1e-6)
    panel = plot.regret(swept, against="epsilon")[1]
    np.testing.assert_allclose(panel.lines[1].get_xydata().T, [[0.01, 0.3], final[::-1, 1]], 1e-6)
    np.testing.assert_allclose(
        panel.lines[0].get_ydata(), swept["$5", "two"].regret[1, :, -1].mean(), 1e-6
    )
    assert panel.get_xscale() == "log"
    with pytest.raises(ValueError, match=r"one of \['gap', 'epsilon'\]"):
        plot.regret(swept, against="scale")
    with pytest.raises(ValueError, match="must hold 2 axes"):
        plot.regret(swept, ax=ax)
