"""The built-in structures, whose duals are the marginals of nodes and edges."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from kernax._backend.arithmetic import logsumexp
from kernax._core.inputs.arrays import ArrayLike, as_size, float_dtype, namespace, on_host
from kernax._core.inputs.checks import Checks
from kernax._core.inputs.points import Points
from kernax._core.numerics.select import at
from kernax._core.record import static
from kernax.svm._structured.structure import Structure


class Graphical(Structure):
    """Outputs made of labels 0, ..., k - 1, with a loss that adds over them. -1 is padding."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # A new loss with an inherited argmax would give a false duality gap.
        if cls.__module__ != __name__:
            raise TypeError(f"{cls.__name__} must subclass kx.svm.Structure, not a built-in one.")
        super().__init_subclass__(**kwargs)

    def loss(self, truth: Any, y: Any) -> jax.Array:
        return jnp.sum(self._costs(truth) * self._one_hot(y))

    def _labels(self) -> tuple[int, Any]:
        """The number of labels, and their cost matrix or None."""
        raise NotImplementedError

    def _cliques(self, y: jax.Array) -> jax.Array:
        """Indicators of the states of the cliques. A dual point is a mixture of these."""
        raise NotImplementedError

    def _best_and_worst(self, scores: Any, truth: jax.Array, allowed: jax.Array) -> jax.Array:
        """`argmax`, stacked on the argmin among the outputs whose clique states are `allowed`."""
        raise NotImplementedError

    def _shaped(self, y: Any) -> Any:
        """The training outputs in the shape that the structure needs, or an error."""
        raise NotImplementedError

    def _one_hot(self, y: Any) -> jax.Array:
        return jax.nn.one_hot(y, self._labels()[0], dtype=float_dtype())

    def _costs(self, truth: Any) -> jax.Array:
        """The loss of each label at each site."""
        cost, truth = self._labels()[1], jnp.asarray(truth)
        rows = 1 - self._one_hot(truth) if cost is None else jnp.asarray(cost, float_dtype())[truth]
        return jnp.where((truth >= 0)[..., None], rows, 0)

    def _check(self, checks: Checks, name: str) -> None:
        k, cost = self._labels()
        if cost is None:
            return
        if np.shape(cost) != (k, k):
            raise ValueError(f"{name}.cost must have shape ({k}, {k}), but has {np.shape(cost)}.")
        checks.non_negative(f"{name}.cost", cost)
        checks.each(f"{name}.cost.diagonal()", on_host(cost).diagonal(), lambda c: c == 0, "0")

    def _outputs(self, checks: Checks, y: Points, weights: Any, present: Any) -> Any:
        if not hasattr(y, "shape"):
            raise TypeError(f"y must be an array of labels, but is a {type(y).__name__}.")
        y = self._shaped(y)
        k, y = self._labels()[0], on_host(y)
        known = (y >= 0) & (y < k) & (y == namespace(y).round(y))
        present = np.True_ if present is None else present
        unused = ~present | (weights == 0).reshape(-1, *(1,) * (y.ndim - 1))
        if not (isinstance(known, np.ndarray) and known.all()):
            checks.each("y", y, lambda _: known | unused, f"a whole number from 0 to {k - 1}")
        y = namespace(y).where(known, y, 0).astype(np.int32)
        return namespace(y, present).where(present, y, -1)

    def _no_answer(self, dtype: np.dtype) -> Any:
        return -1


class Multiclass(Graphical):
    """One of the classes 0, ..., `n_classes` - 1. x is `(n, ...)` and y is `(n,)`.

    Class y scores f_y(x). `cost[truth, y]` is the loss, by default 1 for any mistake. There is no
    intercept: add a constant to the kernel. See Crammer and Singer, JMLR 2 (2001).

    >>> kx.svm.Multiclass(2, cost=[[0, 1], [5, 0]]).loss(1, 0)
    Array(5., dtype=float32)
    """

    n_classes: int = static()
    cost: ArrayLike | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        as_size("n_classes", self.n_classes, minimum=2)

    def features(self, y: Any) -> jax.Array:
        return self._one_hot(y)

    def argmax(self, scores: Any, truth: Any) -> jax.Array:
        return jnp.argmax(scores if truth is None else scores + self._costs(truth)).astype(np.int32)

    def log_partition(self, scores: Any, truth: Any, loss_weight: jax.Array) -> jax.Array:
        return logsumexp(scores + loss_weight * self._costs(truth))

    def _labels(self) -> tuple[int, Any]:
        return self.n_classes, self.cost

    def _cliques(self, y: jax.Array) -> jax.Array:
        return self._one_hot(y)

    def _best_and_worst(self, scores: Any, truth: jax.Array, allowed: jax.Array) -> jax.Array:
        scores += self._costs(truth)
        return jnp.stack([scores, jnp.where(allowed, -scores, -jnp.inf)]).argmax(axis=1)

    def _shaped(self, y: Any) -> Any:
        if y.shape[1:] not in ((), (1,)):
            raise ValueError(f"y must have shape (n,) for Multiclass, but has shape {y.shape}.")
        return y.reshape(len(y))


class Forest(Graphical):
    """A label at each site, where a site has at most one parent, which comes before it."""

    n_states: int = static()
    cost: ArrayLike | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        as_size("n_states", self.n_states, minimum=2)

    def features(self, y: Any) -> tuple[jax.Array, jax.Array]:
        parents, nodes = self._parents(len(y)), self._one_hot(y)
        return nodes, (nodes[parents] * (parents >= 0)[:, None]).T @ nodes

    def argmax(self, scores: Any, truth: Any) -> jax.Array:
        unary, pairwise = scores
        if truth is None:
            return self._predict(scores, jnp.ones(len(unary), bool))
        return self._predict((unary + self._costs(truth), pairwise), jnp.asarray(truth) >= 0)

    def log_partition(self, scores: Any, truth: Any, loss_weight: jax.Array) -> jax.Array:
        unary, pairwise = scores
        unary, present = unary + loss_weight * self._costs(truth), jnp.asarray(truth) >= 0
        beliefs = self._beliefs(unary, present, lambda _, b: logsumexp(pairwise + b[None], axis=1))
        return jnp.sum(logsumexp(beliefs, axis=1), where=present & (self._parents(len(unary)) < 0))

    def _beliefs(self, unary: jax.Array, present: jax.Array, message: Any) -> jax.Array:
        """Each site's scores plus `message(t, belief)` from each child t, from the leaves up."""
        parents = self._parents(len(unary))

        def send(beliefs: jax.Array, site: Any) -> tuple[jax.Array, None]:
            t, parent, linked = site
            return beliefs.at[parent].add(jnp.where(linked, message(t, beliefs[t]), 0)), None

        sites = np.arange(len(unary)), parents, present & (parents >= 0)
        return jax.lax.scan(send, unary, sites, reverse=True)[0]

    def _labels(self) -> tuple[int, Any]:
        return self.n_states, self.cost

    def _parents(self, n_sites: int) -> np.ndarray:
        raise NotImplementedError

    def _predict(self, scores: Any, present: jax.Array) -> jax.Array:
        unary, pairwise = scores
        edges = jnp.where((self._parents(len(unary)) >= 0)[:, None, None], pairwise[None], 0)
        return self._max_product(unary, edges, present)

    def _cliques(self, y: jax.Array) -> jax.Array:
        # A root hangs from an imaginary parent in state 0, so every site has an edge.
        parents = self._parents(len(y))
        above = self._one_hot(jnp.where(parents >= 0, y[parents], 0))
        return above[:, :, None] * self._one_hot(y)[:, None, :]

    def _best_and_worst(self, scores: Any, truth: jax.Array, allowed: jax.Array) -> jax.Array:
        unary, pairwise = scores[0] + self._costs(truth), scores[1]
        edges = jnp.where((self._parents(len(unary)) >= 0)[:, None, None], pairwise[None], 0)
        both = [unary, -unary], [edges, jnp.where(allowed, -edges, -jnp.inf)]
        unary, edges = (jnp.stack(pair, axis=1) for pair in both)  # The loops take the first axis.
        return jax.vmap(self._max_product, (1, 1, None))(unary, edges, truth >= 0)

    def _max_product(self, unary: jax.Array, edges: jax.Array, present: jax.Array) -> jax.Array:
        """The best labels. `edges[t, a, b]` scores b at t below a, with a = 0 for a root."""
        beliefs = self._beliefs(unary, present, lambda t, b: jnp.max(edges[t] + b[None], axis=1))

        def choose(y: jax.Array, site: Any) -> tuple[jax.Array, None]:
            t, parent = site
            above = jnp.where(parent >= 0, y[parent], 0)
            return y.at[t].set(jnp.argmax(edges[t, above] + beliefs[t]).astype(y.dtype)), None

        sites = np.arange(len(unary)), self._parents(len(unary))
        y, _ = jax.lax.scan(choose, jnp.zeros(len(unary), np.int32), sites)
        return jnp.where(present, y, -1)

    def _shaped(self, y: Any) -> Any:
        if y.ndim != 2:
            raise ValueError(
                f"y must have shape (n, T) for {type(self).__name__}, but has shape {y.shape}."
            )
        return y


class Chain(Forest):
    """A sequence of the states 0, ..., `n_states` - 1. x is `(n, T, ...)` and y is `(n, T)`.

    A sequence scores Σₜ f_{yₜ}(xₜ) + Σₜ A[yₜ₋₁, yₜ], and Viterbi's algorithm finds the best in
    O(T `n_states`²). The loss is Σₜ `cost[truthₜ, yₜ]`, by default the number of mistakes. See
    Taskar, Guestrin and Koller, Max-Margin Markov Networks, NIPS 2003.

    >>> unary, sticky = jnp.array([[2.0, 0.0], [0.0, 0.5], [2.0, 0.0]]), jnp.eye(2)
    >>> kx.svm.Chain(2).argmax((unary, sticky), None)
    Array([0, 0, 0], dtype=int32)
    """

    def _parents(self, n_sites: int) -> np.ndarray:
        return np.arange(n_sites) - 1

    def _max_product(self, unary: jax.Array, edges: jax.Array, present: jax.Array) -> jax.Array:
        """Viterbi's algorithm. A message goes to the next site, so none need be stored."""

        def send(message: jax.Array, site: Any) -> tuple[jax.Array, jax.Array]:
            own, edge, linked = site
            belief = own + message
            return jnp.where(linked, jnp.max(edge + belief[None], axis=1), 0), belief

        def choose(above: jax.Array, site: Any) -> tuple[jax.Array, jax.Array]:
            belief, edge = site
            label = jax.lax.argmax(at(edge, above) + belief, 0, np.int32)
            return label, label

        _, beliefs = jax.lax.scan(
            send, jnp.zeros_like(unary[0]), (unary, edges, present), reverse=True
        )
        return jnp.where(present, jax.lax.scan(choose, jnp.int32(0), (beliefs, edges))[1], -1)


class Tree(Forest):
    """A state at each node of one tree or forest. x is `(n, T, ...)` and y is `(n, T)`.

    `parents[t]` is less than t, and is -1 for a root. So `lengths=` keeps a subtree. The score is
    Σₜ f_{yₜ}(xₜ) + Σₜ A[y_{parents[t]}, yₜ], maximised by max-product. Loss and cost are `Chain`'s.

    >>> unary, contrary = jnp.array([[2.0, 0.0], [0.5, 0.0], [0.5, 0.0]]), 1 - jnp.eye(2)
    >>> kx.svm.Tree(2, parents=[-1, 0, 0]).argmax((unary, contrary), None)
    Array([0, 1, 1], dtype=int32)
    """

    parents: tuple[int, ...] = static()

    def __post_init__(self) -> None:
        super().__post_init__()
        parents = np.asarray(self.parents)
        if parents.ndim != 1 or parents.dtype.kind not in "iu":
            raise TypeError(f"parents must be a list of integers, but is {self.parents!r:.80}.")
        Checks().each(
            "parents",
            parents,
            lambda p: (p >= -1) & (p < np.arange(len(p))),
            "-1 for a root and otherwise an earlier node (number the nodes from the root down)",
        )
        vars(self)["parents"] = tuple(parents.tolist())

    def _parents(self, n_sites: int) -> np.ndarray:
        if n_sites != len(self.parents):
            raise ValueError(
                f"The tree has {len(self.parents)} nodes, but each example has {n_sites} sites."
            )
        return np.asarray(self.parents)
