import dataclasses

import jax
import numpy as np
import pytest

import kernax as kx
from kernax._core.inputs.checks import Checks


class Double(kx.Record):
    value: float = kx.positive()
    mode: tuple = kx.static(default=())

    def apply(self):
        return 2 * self.value


class Triple(kx.Record):
    value: float = kx.positive()
    mode: tuple = kx.static(default=())

    def apply(self):
        return 3 * self.value


class Holder(kx.Record):
    inner: object
    table: object = kx.data(default=None)


def test_classes_with_the_same_fields_do_not_share_a_program():
    apply = jax.jit(lambda record: record.apply())
    assert (apply(Double(1)), apply(Triple(1))) == (2, 3)


def test_integers_lists_and_floats_share_a_program():
    apply = jax.jit(lambda record: record.apply())
    apply(Double(1)), apply(Double([1, 2]))
    with jax.no_tracing():
        assert apply(Double(2.5)) == 5
        assert apply(Double(np.array([0.5, 3]))).tolist() == [1, 6]


def test_equal_static_values_of_different_types_differ():
    assert jax.tree.structure(Double(1, (0, 1))) != jax.tree.structure(Double(1, (False, True)))


def test_is_immutable_and_copies_its_parameters():
    values = np.ones(2)
    record = Double(values)
    values[0] = 5
    assert record.value.tolist() == [1, 1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        record.value = 2


def test_data_keeps_its_type_and_functions_have_no_leaves():
    record = Holder(np.tanh, table=[1, 2])
    assert [leaf.dtype.kind for leaf in jax.tree.leaves(record)] == ["i"]
    assert jax.tree.structure(record) == jax.tree.structure(Holder(np.tanh, table=[3, 4]))
    assert jax.tree.structure(record) != jax.tree.structure(Holder(np.sin, table=[1, 2]))
    assert jax.tree.leaves(Holder(jax.tree_util.Partial(np.add, 2.0))) == [2.0]


def test_marks_are_checked_through_nested_records():
    with pytest.raises(ValueError, match=r"outer.inner.value must be positive.*\[1\] is -2"):
        Checks().record("outer", Holder(Double([1, -2])))

    def valid(value):
        checks = Checks()
        checks.record("outer", Holder(Double(value)))
        return checks.valid

    assert jax.vmap(valid)(np.array([1, 0, np.nan, np.inf])).tolist() == [True, False, False, False]


def test_a_static_field_refuses_a_tracer():
    with pytest.raises(TypeError, match=r"Double\.mode is static"):
        jax.jit(lambda mode: Double(1, mode))(2)
