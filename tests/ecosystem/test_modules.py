"""Kernels and models as fields of equinox's and flax's modules."""

import functools
import io

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import kernax as kx
from kernax.kernels import Gaussian, Mapped
from tests.ecosystem.models import CASES, FRAME, KEY, X, Y, answers, assert_identical, fitted

KERNEL = 2 * Gaussian([1, 3])
RATE, MOMENTUM, STEPS = 0.02, 0.5, 3
OPTIMIZER = optax.sgd(RATE, MOMENTUM)  # It has a state, in the kernel's structure.


def loss(kernel):
    return -kx.regression.gaussian_process(kernel, X, Y, noise=0.3).log_marginal_likelihood


@functools.cache
def trained_in_numpy():
    """The logarithms of the lengthscales and of the factor, by central differences."""

    def value(logs):
        z = X / np.exp(logs[:2])
        matrix = np.exp(logs[2] - np.sum((z[:, None] - z) ** 2, axis=2) / 2) + 0.3 * np.eye(len(X))
        return (Y @ np.linalg.solve(matrix, Y) + np.linalg.slogdet(matrix)[1]) / 2

    logs, velocity = np.log([1.0, 3.0, 2.0]), 0
    for _ in range(STEPS):
        slopes = [(value(logs + h) - value(logs - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
        velocity = MOMENTUM * velocity + np.array(slopes)
        logs = logs - RATE * velocity
    return logs


def assert_trained(raw):
    kernel = kx.constrain(raw)
    logs = np.log([*kernel.kernel.lengthscale, kernel.factor])
    np.testing.assert_allclose(logs, trained_in_numpy(), atol=1e-4)


class Equinox(eqx.Module):
    raw: kx.kernels.Kernel
    model: kx.Record


class Flax(nnx.Module):
    def __init__(self, raw, model):
        self.raw, self.model = nnx.data(jax.tree.map(nnx.Param, raw)), nnx.data(model)


def test_equinox_trains_a_kernel_and_leaves_a_frozen_model_alone():
    module = Equinox(kx.unconstrain(KERNEL), fitted("strings"))
    trainable = eqx.tree_at(lambda m: m.model, jax.tree.map(eqx.is_inexact_array, module), False)
    free, frozen = eqx.partition(module, trainable)

    @eqx.filter_jit
    def step(free, state):
        slopes = eqx.filter_grad(lambda f: loss(kx.constrain(eqx.combine(f, frozen).raw)))(free)
        updates, state = OPTIMIZER.update(slopes, state)
        return eqx.apply_updates(free, updates), state

    state = OPTIMIZER.init(free)
    for _ in range(STEPS):
        free, state = step(free, state)
    module = eqx.combine(free, frozen)
    assert_trained(module.raw)
    assert_identical(module.model, fitted("strings"))


def test_flax_trains_a_kernel_and_leaves_a_model_alone():
    module = Flax(kx.unconstrain(KERNEL), fitted("strings"))
    optimizer = nnx.Optimizer(module, OPTIMIZER, wrt=nnx.Param)

    @nnx.jit
    def step(module, optimizer):
        optimizer.update(module, nnx.grad(lambda m: loss(kx.constrain(nnx.as_pure(m.raw))))(module))

    for _ in range(STEPS):
        step(module, optimizer)
    assert_trained(nnx.as_pure(module.raw))
    np.testing.assert_array_equal(
        *(m.decision_function(FRAME) for m in (module.model, fitted("strings")))
    )


@pytest.mark.parametrize("name", ["strings", "booleans", "far_targets", "least_squares"])
def test_a_model_passes_through_either_library(name):
    model, file = fitted(name), io.BytesIO()
    equinox, flax = Equinox(KERNEL, model), Flax(KERNEL, model)
    eqx.tree_serialise_leaves(file, equinox)
    file.seek(0)
    for module in (
        eqx.tree_deserialise_leaves(file, jax.tree.map(lambda leaf: leaf * False, equinox)),
        eqx.combine(*eqx.partition(equinox, eqx.is_inexact_array)),
        nnx.merge(*nnx.split(flax, nnx.Param, ...)),
    ):
        assert_identical(module.model, model)
    for module in eqx.filter_jit(lambda m: m)(equinox), nnx.jit(nnx.clone)(flax):
        np.testing.assert_array_equal(answers(name, module.model), answers(name, model))


@pytest.mark.parametrize("far", ["points", "targets"])
def test_equinox_refuses_a_target_that_lacks_an_origin(far):
    x, y = (FRAME - FRAME.mean(), 1.7e9 + Y) if far == "targets" else (FRAME, 1.0 * Y)
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, kx.svm.svr(Gaussian(60.0), x, y))
    file.seek(0)
    with pytest.raises(RuntimeError, match="changed shape"):
        eqx.tree_deserialise_leaves(file, kx.svm.svr(Gaussian(60.0), x - x.mean(), y - y.mean()))


def test_a_traced_module_keeps_its_names_and_its_origin():
    model, x = fitted("strings"), CASES["strings"][1]
    for jit, module in (eqx.filter_jit, Equinox(KERNEL, model)), (nnx.jit, Flax(KERNEL, model)):
        assert jit(lambda m: m.model.predict(x))(module).tolist() == model.predict(x).tolist()


def test_equinox_differentiates_no_integer_and_no_origin():
    slopes = eqx.filter_jit(eqx.filter_grad(lambda m: m.machine_decisions(FRAME).sum()))(
        fitted("strings")
    )
    assert (slopes.support, slopes.classes.places, slopes.info.status) == (None,) * 3
    assert not np.any(slopes._schema.origins[0])
    assert np.all(slopes._offset == len(FRAME))


def test_tree_at_changes_a_parameter_which_is_still_checked():
    def with_lengthscale(value):
        return eqx.tree_at(lambda m: m.raw.lengthscale, Equinox(Gaussian(), None), value).raw

    np.testing.assert_array_equal(kx.gram(with_lengthscale(2.0), X), kx.gram(Gaussian(2.0), X))
    with pytest.raises(ValueError, match="lengthscale must be positive"):
        kx.gram(with_lengthscale(-2.0), X)


@pytest.mark.parametrize("library", ["equinox", "flax"])
def test_a_network_within_a_kernel_gets_its_gradient(library):
    if library == "equinox":
        network, grad, jit = eqx.nn.MLP(2, 3, 4, 1, key=KEY), eqx.filter_grad, eqx.filter_jit
    else:
        network, grad, jit = nnx.Linear(2, 3, rngs=nnx.Rngs(0)), nnx.grad, nnx.jit

    def inside(network):
        return kx.gram(Mapped(Gaussian(), network), X).mean()

    def outside(network):
        z = jax.vmap(network)(X)
        return jnp.exp(-((z[:, None] - z[None]) ** 2).sum(axis=2) / 2).mean()

    found, expected = (jax.tree.leaves(jit(grad(f))(network)) for f in (inside, outside))
    assert max(np.abs(leaf).max() for leaf in expected) > 1e-3
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
