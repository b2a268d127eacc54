"""From a PyTorch model to an archive that the library reads, and how that model is called."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument

from spmd._errors import Error


@dataclass(frozen=True)
class Signature:
    """The trees of a model's arguments and results, and what stands at each leaf."""

    call_spec: Any
    inputs: list[Any]
    outputs: list[Any]

    @staticmethod
    def of(program: ExportedProgram) -> Signature:
        specs = program.graph_signature
        return Signature(
            program.call_spec,
            [spec.arg for spec in specs.input_specs if spec.kind == InputKind.USER_INPUT],
            [spec.arg for spec in specs.output_specs if spec.kind == OutputKind.USER_OUTPUT],
        )

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The tensors among the arguments, by their names in the graph."""
        try:
            leaves = self.call_spec.in_spec.flatten_up_to((args, kwargs))
        except ValueError as error:
            raise Error(f"the call is not like the one that was planned: {error}") from None
        tensors = {}
        for planned, leaf in zip(self.inputs, leaves, strict=True):
            if isinstance(planned, TensorArgument):
                tensors[planned.name] = leaf
            elif hasattr(planned, "value") and leaf != planned.value:
                raise Error(f"{planned.name}: the plan is for {planned.value!r}, not {leaf!r}")
        return tensors

    def result(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The graph's outputs, in the form in which the model returns them."""
        rest = iter(tensors)
        leaves = [
            next(rest) if isinstance(planned, TensorArgument) else getattr(planned, "value", None)
            for planned in self.outputs
        ]
        return self.call_spec.out_spec.unflatten(leaves)


@contextlib.contextmanager
def archived(
    model: torch.nn.Module | ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> Iterator[tuple[str, Signature]]:
    """Gives the path of a temporary .pt2 file."""
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    if isinstance(model, ExportedProgram):
        if args or kwargs:
            raise Error("args: an ExportedProgram has its example inputs already", "args")
    elif not args and not kwargs:
        raise Error("args: a module needs example inputs, as in args=(x,)", "args")
    else:
        model = torch.export.export(model, args, dict(kwargs or {}))
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        torch.export.save(model, file.name)
        yield file.name, Signature.of(model)
