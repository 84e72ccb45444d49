"""What theory says that regret can be."""

import jax
import jax.numpy as jnp

from kernax._core.inputs.arrays import ArrayLike, as_size, is_traced, on_host
from kernax._core.inputs.checks import Checks, require_type
from kernax._core.status import nan_unless
from kernax._core.transforms.compile import compiled, standard_modes
from kernax.bandits._checks import within_open_unit, within_unit
from kernax.bandits._environments.adversaries import RewardTable
from kernax.bandits._environments.delayed import Delayed
from kernax.bandits._environments.stochastic import Gaussian, Stochastic, is_stochastic
from kernax.bandits._interface import Environment, Policy
from kernax.bandits._policies.adversarial import Randomized
from kernax.bandits._policies.exponential import Exp4
from kernax.bandits._policies.mixtures import Exp3S


@standard_modes
def lai_robbins_constant(environment: Environment) -> jax.Array:
    """Σ Δₐ / KL(νₐ ‖ ν*) over the arms with gap Δₐ > 0, where ν* has the best mean.

    The regret of any policy that does well on the whole family is asymptotically at least this
    times log t. At a finite horizon good policies lie below that line. The family is that of
    `environment`: `Bernoulli`, `Gaussian`, `Exponential`, `Poisson`, or `Beta` with its
    concentration known.

    Lai and Robbins (1985), Asymptotically efficient adaptive allocation rules.

    >>> print(f"{kx.bandits.lai_robbins_constant(kx.bandits.Gaussian([0.0, 0.5])):.3f}")
    4.000
    """
    if not is_stochastic(environment):
        raise TypeError(
            "environment must be Bernoulli, Gaussian, Beta, Exponential or Poisson, "
            f"but is {environment!r:.80}."
        )
    checks = Checks()
    environment.problem(None)  # Checks the shape of the means.
    if type(environment) is Gaussian and not is_traced(means := on_host(environment.means)):
        checks.finite("environment.means", means)
        environment = environment.replace(means=means - 1.0 * means.max())  # Only the gaps count.
    checks.record("environment", environment)
    return _lai_robbins(environment, checks.valid)


@compiled()
def _lai_robbins(environment: Stochastic, valid: jax.Array) -> jax.Array:
    means = environment.expected_rewards(None, None)
    best = means.max()
    counts = (means < best) & jnp.isfinite(environment._divergence(best))
    # The other arms are moved to where their divergence, and its derivative, are harmless.
    harmless = environment.replace(means=jnp.where(counts, means, 0.25))
    divergences = harmless._divergence(jnp.where(counts, best, 0.5))
    return nan_unless(valid, jnp.sum(jnp.where(counts, best - means, 0) / divergences))


@standard_modes
def regret_bound(
    policy: Policy, environment: Environment, *, horizon: int, delta: ArrayLike = 0.05
) -> jax.Array:
    """The proven bound on the regret of an adversarial policy after `horizon` steps.

    For `Hedge`, `Exp3`, `Exp3S`, `TsallisINF` and `Exp4` it bounds the expected regret on rewards
    that do not depend on the plays. For `Exp3P` and `Exp3IX` it holds in each run with probability
    1 - `delta`, against any adversary. Each policy's docstring has its formula. Only `Hedge`,
    `Exp3` and `Exp4` have one for rates other than their defaults.

    >>> arms = kx.bandits.Bernoulli([0.2, 0.8])
    >>> print(f"{kx.bandits.regret_bound(kx.bandits.Exp3(), arms, horizon=10_000):.1f}")
    166.5
    """
    if not isinstance(policy, Randomized):
        raise TypeError(
            f"policy must be an adversarial one, such as Exp3(), but is {policy!r:.80}."
        )
    require_type("environment", environment, Environment, "kx.bandits.RewardTable(rewards)")
    checks = Checks()
    checks.record("policy", policy)
    checks.record("environment", environment)
    delta = checks.scalar("delta", delta)
    within_open_unit(checks, "delta", delta)
    problem = environment.problem(as_size("horizon", horizon))
    policy.init(problem)  # Refuses what is outside the policy's assumptions.
    if problem.budget is not None or (isinstance(environment, Delayed) and environment.delay):
        raise ValueError(f"The bound of {type(policy).__name__} holds under no budget or delay.")
    if isinstance(environment, RewardTable):
        within_unit(checks, "environment.rewards", environment.rewards[:horizon])
    # Stochastic arms have one best arm. Elsewhere the best arm of a step may change at every step.
    switches = 0 if is_stochastic(environment) else problem.switches
    allowed = policy.switches if isinstance(policy, Exp3S) else 0
    advised = problem.context_kind == "advice"
    if switches is None or switches > allowed or advised != isinstance(policy, Exp4):
        raise ValueError(
            f"The bound of {type(policy).__name__} does not cover the rivals by which "
            f"{type(environment).__name__} measures regret: their switches, or their kind."
        )
    bound = policy._bound(problem, delta) if problem.n_arms > 1 else jnp.zeros(())
    return nan_unless(checks.valid, jnp.asarray(bound, float))
