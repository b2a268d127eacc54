"""Infers how tensors are sharded, plans the communication, and checks both by running them.

`spmd.torch`, `spmd.jax` and `spmd.paddle` import their frameworks when they are first used.
"""

from importlib import import_module
from types import ModuleType

from spmd._checks import check, validate
from spmd._core import (
    Collective,
    Decision,
    Findings,
    Layout,
    Mesh,
    ReshardPlan,
    Rules,
    Step,
    Verdict,
    infer,
    reshard,
)
from spmd._core import version as _version
from spmd._errors import BackendError, Error
from spmd._plan import Plan, plan

__version__ = _version()

__all__ = [
    "BackendError",
    "Collective",
    "Decision",
    "Error",
    "Findings",
    "Layout",
    "Mesh",
    "Plan",
    "ReshardPlan",
    "Rules",
    "Step",
    "Verdict",
    "check",
    "infer",
    "plan",
    "reshard",
    "validate",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("jax", "paddle", "torch"):
        return import_module(f"spmd.{name}")
    raise AttributeError(f"module 'spmd' has no attribute {name!r}")
