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
from torch.utils._pytree import tree_map_only

from spmd._errors import Error

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Signature:
    """The trees of a model's arguments and results, and what stands at each leaf."""

    call_spec: Any
    inputs: list[Any]
    outputs: list[Any]
    training: bool | None  # the module's mode when it was exported, if that is known
    symbols: dict[Any, tuple[str, int]]  # for each dynamic size, an input and its dimension
    formulas: dict[str, tuple[type, Any]]  # the type and formula of each output that follows sizes

    @staticmethod
    def of(program: ExportedProgram, training: bool | None) -> Signature:
        specs = program.graph_signature
        inputs = [spec.arg for spec in specs.input_specs if spec.kind == InputKind.USER_INPUT]
        outputs = [spec.arg for spec in specs.output_specs if spec.kind == OutputKind.USER_OUTPUT]
        traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
        symbols = {
            size.node.expr: (given.name, dim)
            for given in inputs
            if isinstance(given, TensorArgument)
            for dim, size in enumerate(traced[given.name].shape)
            if isinstance(size, torch.SymInt)
        }
        formulas = {
            output.name: (value.node.pytype, value.node.expr)
            for output in outputs
            if isinstance(value := traced.get(output.name), _SYMBOLIC)
        }
        return Signature(program.call_spec, inputs, outputs, training, symbols, formulas)

    def numbers(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Any]:
        """The outputs that follow from sizes, for inputs of these whole shapes."""
        sizes = {
            symbol: shapes[name][dim]
            for symbol, (name, dim) in self.symbols.items()
            if name in shapes
        }
        numbers = {}
        for name, (kind, formula) in self.formulas.items():
            value = formula.subs(sizes)
            if value.free_symbols:
                raise Error(f"{name}: the inputs' sizes do not give this output; return a tensor")
            numbers[name] = kind(value)
        return numbers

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

    def result(self, tensors: Sequence[torch.Tensor], numbers: Mapping[str, Any]) -> Any:
        """The graph's outputs, in the form in which the model returns them."""
        rest = iter(tensors)
        leaves = [
            next(rest)
            if isinstance(planned, TensorArgument)
            else numbers.get(planned.name, getattr(planned, "value", None))
            for planned in self.outputs
        ]
        return self.call_spec.out_spec.unflatten(leaves)


def _distinct(arguments: Any) -> Any:
    """Copies repeated tensors, since an export would read them all by one name."""
    seen: set[int] = set()

    def once(tensor: torch.Tensor) -> torch.Tensor:
        repeated = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if repeated else tensor

    return tree_map_only(torch.Tensor, once, arguments)


@contextlib.contextmanager
def archived(
    model: torch.nn.Module | ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> Iterator[tuple[str, Signature]]:
    """Gives the path of a temporary .pt2 file."""
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    training = None
    if isinstance(model, ExportedProgram):
        if args or kwargs:
            raise Error("args: an ExportedProgram has its example inputs already", "args")
    elif not args and not kwargs:
        raise Error("args: a module needs example inputs, as in args=(x,)", "args")
    else:
        training = model.training
        model = torch.export.export(model, *_distinct((args, dict(kwargs or {}))))
    with tempfile.NamedTemporaryFile(suffix=".pt2") as file:
        torch.export.save(model, file.name)
        yield file.name, Signature.of(model, training)
