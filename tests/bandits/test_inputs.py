"""Environments and policies, given awkward but ordinary input."""

import jax
import numpy as np
import pandas as pd
import pytest

import kernax as kx
from kernax import bandits as b

ROWS = np.array([[0.5, 0.5], [0.0, 1.0]])


@pytest.mark.parametrize(
    "make",
    [
        b.RewardTable,
        b.IndexPolicy,
        lambda rows: b.Linear([1, 2], rows),
        lambda rows: b.Markov([rows, rows], rows),
        lambda rows: b.ExpertAdvice(b.Bernoulli([0, 1]), rows),
    ],
)
@pytest.mark.parametrize("rows", [list(ROWS), list(map(tuple, ROWS)), pd.DataFrame(ROWS, [1, 0])])
def test_rows_in_any_container_make_one_array(make, rows):
    jax.tree.map(np.testing.assert_array_equal, make(rows), make(ROWS))


@pytest.mark.parametrize("policy", [b.LinUCB(), b.KernelUCB(kx.kernels.Linear())], ids=repr)
def test_a_list_of_rows_is_a_context_for_each_arm(policy):
    def state(context):
        return jax.eval_shape(lambda: policy.init(b.Problem(2, 5, context=context)))

    assert jax.tree.leaves(state(list(ROWS))) == jax.tree.leaves(state(ROWS))


@pytest.mark.parametrize("policy", [b.UCB1(), b.Thompson(), b.Exp3()], ids=repr)
def test_an_update_takes_one_pull(policy):
    with pytest.raises(ValueError, match="one arm and one reward"):
        jax.eval_shape(lambda: policy.update(policy.init(b.Problem(2, 5)), b.Feedback([0, 1], 1)))


def test_classification_takes_a_column_of_labels_and_distinct_classes():
    column, flat = (b.Classification(ROWS, y) for y in ([[7], [3]], [7, 3]))
    jax.tree.map(np.testing.assert_array_equal, column, flat)
    with pytest.raises(ValueError, match="distinct"):
        b.Classification(ROWS, [7, 3], classes=[3, 7, 7])


def test_the_lower_bound_keeps_gaps_that_float32_would_merge():
    assert b.lai_robbins_constant(b.Gaussian([1e8, 1e8 + 1])) == 2
