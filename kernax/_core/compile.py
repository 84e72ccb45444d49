"""The one way in which the library compiles its cores."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., Any])


def exact_products(function: F) -> F:
    """Give the highest precision to each matrix product in `function` that names none.

    This reaches the products in users' kernels too, so a GPU's TF32 changes no answer. A custom
    derivative rule is traced after its caller has returned, and needs the decorator itself.
    """

    @functools.wraps(function)
    def exact(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return cast(F, exact)


def compiled(*static_argnames: str) -> Callable[[F], F]:
    """`jax.jit` with `exact_products`."""

    def decorate(core: F) -> F:
        return cast(F, jax.jit(exact_products(core), static_argnames=static_argnames))

    return decorate
