"""Checks answers and rules by running them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from spmd import _core
from spmd._core import Decision, Findings, GraphPlan, Layout, ReshardPlan, Rules, Verdict
from spmd._errors import Error

PROGRAMS = Path(_core.__file__).parent / "bin"


def validate(
    answer: Decision | ReshardPlan | GraphPlan,
    *,
    claim: Sequence[Layout | None] | None = None,
    backend: str = "cpu",
    seed: int = 0,
    draws: int = 4,
    timeout: float = 120,
) -> Verdict:
    """Runs an answer of `infer`, `reshard` or `plan` sharded and on one device, and compares.

    A mismatch is a verdict, not an error. With `claim`, it checks something else than a decision's
    answer: that the plain op, run on the shards of the inputs as given, gives these outputs.
    `backend` is 'cpu', 'mpi' or 'cuda', and `timeout` the seconds that a worker may stall.
    """
    if draws < 1:
        raise Error("draws: must be at least 1", "draws")
    options = _core.BackendOptions(backend, timeout, str(PROGRAMS))
    if isinstance(answer, Decision):
        return _core.validate_decision(answer, claim, options, seed, draws)
    if claim is not None:
        raise Error("claim: goes only with an answer of infer", "claim")
    if isinstance(answer, ReshardPlan):
        return _core.validate_reshard(answer, options, seed, draws)
    if isinstance(answer, GraphPlan):
        return _core.validate_plan(answer, options, seed, draws)
    raise TypeError(f"expected an answer of infer, reshard or plan, not {type(answer).__name__}")


def check(
    op: str,
    *,
    meaning: Callable[..., Any] | None = None,
    rules: Rules | None = None,
    cases: int = 100,
    seed: int = 0,
) -> Findings:
    """Looks for wrong and missed shardings in an op's rule, on its examples and random requests.

    `meaning` is your own kernel, which then stands in for the spec's meaning. It gets the inputs
    as NumPy arrays (None if absent) and the attributes that it names, and returns an array or a
    list of them. It is run on whole tensors and on each device's shards, so gradients and
    cooperative strategies are not tried, and no miss is searched for.
    """
    rules = rules or Rules()
    if meaning is None:
        return _core.check_rule(op, rules, cases, seed)
    from spmd._meaning import on_lists  # needs NumPy

    return _core.check_function(op, rules, cases, seed, on_lists(meaning))
