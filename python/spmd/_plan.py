"""Plans whole models."""

from __future__ import annotations

import html
import json
import operator
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from spmd._core import GraphPlan, Layout, Mesh, Rules
from spmd._errors import Error

if TYPE_CHECKING:
    import torch

    from spmd.torch._export import Signature


class Plan(GraphPlan):
    """A whole model, sharded; `plan` gives one."""

    __module__ = "spmd"

    # How the model is called, if it came from PyTorch in this process.
    signature: Signature | None = None

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        return (
            f'<iframe sandbox="allow-scripts" width="100%" height="640" srcdoc="{page}"></iframe>'
        )


def plan(
    model: str | os.PathLike[str] | torch.nn.Module | torch.export.ExportedProgram,
    spec: Mapping[str, Any] | str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    train: bool = False,
    auto: bool = False,
    time_limit: float | None = None,
    rules: Rules | None = None,
) -> Plan:
    """Shards a whole model from a few annotations, as `spmd plan` does.

    `model` is the path of a native graph or a .pt2 archive, an ExportedProgram, or a module with
    its example inputs in `args` and `kwargs`. `spec` is the path of a spec or its contents, in
    which a Mesh and a Layout may stand for their JSON. `train` adds the gradients of the first
    output. `auto` searches for the layouts that the spec leaves open, for `time_limit` seconds at
    most.
    """
    given = os.fspath(spec) if isinstance(spec, str | os.PathLike) else _plain(spec)
    if isinstance(model, str | os.PathLike):
        if len(args) or kwargs:
            raise Error("args: example inputs go with a module, not with a file", "args")
        return Plan(os.fspath(model), given, train, auto, time_limit, rules)
    if "torch" not in sys.modules:
        raise TypeError(f"expected a path, a module or an ExportedProgram, not {model!r}")
    from spmd.torch._export import archived

    with archived(model, args, kwargs) as (path, signature):
        try:
            result = Plan(path, given, train, auto, time_limit, rules)
        except Error as error:  # the temporary file means nothing to the caller
            error.args = (str(error).replace(path, "model"),)
            error.path = error.path.replace(path, "model")
            raise
    result.signature = signature
    return result


def _plain(spec: Mapping[str, Any]) -> Any:
    def members(value: Any) -> Any:
        if value is ...:
            return "..."
        if isinstance(value, Mesh):
            return {"shape": value.shape, "axes": value.axes or None, "devices": value.devices}
        if isinstance(value, Layout):
            return {key: getattr(value, key) for key in ("dims_mapping", "partial", "reduce")}
        return dict(value) if isinstance(value, Mapping) else operator.index(value)

    return json.loads(json.dumps(spec, default=members))
