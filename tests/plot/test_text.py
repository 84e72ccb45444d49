"""A user's text stays text."""

import io

import jax
import numpy as np
import pytest

import kernax as kx
from kernax import plot


def _regret(ax, names, **options):
    arms = kx.bandits.Bernoulli([0.0, 1.0])
    runs = kx.bandits.simulate(jax.random.key(0), kx.bandits.UCB1(), arms, horizon=2, n_runs=4)
    for name in names:
        plot.regret(runs, label=name, band=None, ax=ax, **options)
    return ax.get_legend().get_texts()


def _spectrum(ax, names, **options):
    for name in names:
        plot.spectrum([2, 1], label=name, ax=ax, **options)
    return ax.get_legend().get_texts()


def _embedding(ax, names, **options):
    plot.embedding(np.ones((len(names), 2)), names, ax=ax, **options)
    return ax.get_legend().get_texts()


def _gram(ax, names, **options):
    return plot.gram(np.eye(len(names)), names, ax=ax, **options).get_yticklabels()


def _boundary(ax, names, **options):
    x = np.c_[np.arange(len(names)), np.zeros(len(names))]
    model = kx.svm.svc(kx.kernels.Gaussian(), x, names)
    plot.decision_boundary(model, x, names, resolution=8, ax=ax, **options)
    return ax.get_legend().get_texts()[: len(names)]


FIGURES = pytest.mark.parametrize("draw", [_regret, _spectrum, _embedding, _gram, _boundary])


@FIGURES
def test_labels_are_shown_as_they_stand(draw, ax):
    names = ["$$", "$10-$20", r"\$ or $", "_other"]
    texts = draw(ax, names)
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in texts] == names
    assert not any(text.get_parse_math() for text in texts)


@FIGURES
def test_mathematics_is_read_if_asked_for(draw, ax):
    names = [r"$\alpha$", "_other"]
    texts = draw(ax, names, math=True)
    assert [text.get_text() for text in texts] == names
    assert texts[0].get_parse_math()


def test_a_legend_that_the_user_draws_again_keeps_every_label(ax):
    _embedding(ax, ["$$", "_other"])
    assert len(ax.legend().get_texts()) == 2
    ax.figure.savefig(io.BytesIO())
