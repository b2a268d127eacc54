"""One device's share of an op or its gradient: a kernel if one fits, and else its program."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spmd import _core
from spmd._calls import as_list, asked_for
from spmd._core import Decision, Layout
from spmd.torch._kernels import ANY_DTYPES, GRADIENTS, ONE_FLOAT_DTYPE, Kernel
from spmd.torch._program import collectives_of, compiled
from spmd.torch._schedule import ABSENT, Context

Type = tuple[tuple[int, ...], torch.dtype]


def padded(items: Sequence[Any], count: int, filler: Any = None) -> list[Any]:
    return [*items[:count], *[filler] * (count - len(items))]


def _typed(tensors: Sequence[Any], types: Sequence[Type | None]) -> list[Any]:
    return [
        None if tensor is None or type is None else tensor.reshape(type[0]).to(type[1])
        for tensor, type in zip(padded(tensors, len(types)), types, strict=True)
    ]


class LocalOp:
    """Computes the `wanted` outputs of a decision, or input gradients if it has output gradients.

    A call takes a Context, the inputs and any output gradients. An input that a gradient does not
    read may be None. With `shares`, the forward pass also gives the results of its collectives,
    and the gradient takes them as further arguments in place of communicating again.
    """

    def __init__(
        self, decision: Decision, rank: int, wanted: Sequence[bool], shares: bool = False
    ) -> None:
        def types(layouts: Sequence[Layout | None]) -> list[Type | None]:
            return [(x.local_shape(rank), getattr(torch, x.dtype)) if x else None for x in layouts]

        self._decision, self._rank, self._shares = decision, rank, shares
        self._inputs, self._outputs = types(decision.inputs), types(decision.outputs)
        self._is_gradient = bool(decision.output_grads)
        self._results = types(decision.input_grads) if self._is_gradient else self._outputs
        self._wanted = padded(wanted, len(self._results), False)
        self._attrs = _core.local_attrs(decision, rank)
        self._kernel = (
            self._bound((ANY_DTYPES | ONE_FLOAT_DTYPE).get(decision.op)) if self._fits() else None
        )
        self._gradient = self._bound(GRADIENTS.get(decision.op)) if self._kernel else None

    @functools.cached_property
    def shared(self) -> list[int]:
        """The values of the program that the forward pass hands to the gradient."""
        return collectives_of(self._program, self._decision.op) if self._shares else []

    def __call__(self, context: Context, *values: Any) -> list[Any]:
        count = len(self._inputs)
        inputs = [
            torch.zeros((), dtype=type[1], device=context.device).expand(type[0])
            if value is None and type
            else value
            for value, type in zip(values, self._inputs, strict=False)
        ]
        if self._kernel:
            run = self._differentiate if self._is_gradient else self._forward
            results = run(inputs, values[count:])
            if all(result is not None for result in itertools.compress(results, self._wanted)):
                return results
            self._kernel = None
        results = self._run_program(context, *inputs, *values[count:])
        return _typed(results, self._results) + results[len(self._results) :]

    def _fits(self) -> bool:
        types = [type for type in self._inputs if type]
        first = self._outputs[0]
        if self._attrs is None or first is None or any(0 in shape for shape, _ in types):
            return False
        alike = first[1].is_floating_point and all(dtype == first[1] for _, dtype in types)
        return alike or self._decision.op in ANY_DTYPES

    def _bound(self, kernel: Kernel | None) -> Kernel | None:
        if kernel is None:
            return None
        shapes = [type and type[0] for type in self._outputs]
        attrs = {**(self._attrs or {}), "shapes": shapes, "wanted": self._wanted}
        return functools.partial(kernel, **asked_for(kernel, attrs))

    def _forward(self, inputs: list[Any], _: Sequence[Any] = ()) -> list[Any]:
        assert self._kernel
        return _typed(as_list(self._kernel(*inputs)), self._outputs)

    def _differentiate(self, inputs: list[Any], grads: Sequence[Any]) -> list[Any]:
        grads = _typed(grads, self._outputs)
        if self._gradient and (direct := self._gradient(grads[0], *inputs)):
            return _typed(direct, self._results)
        slots = [slot for slot, wanted in enumerate(self._wanted) if wanted]
        for slot in slots:
            inputs = [*inputs[:slot], inputs[slot].detach().requires_grad_(), *inputs[slot + 1 :]]
        with torch.enable_grad():
            outputs = self._forward(inputs)
        pairs = [pair for pair in zip(outputs, grads, strict=True) if pair[1] is not None]
        results: list[Any] = [None] * len(self._results)
        if all(output is not None and output.requires_grad for output, _ in pairs):
            ends, seeds = zip(*pairs, strict=True)
            leaves = [inputs[slot] for slot in slots]
            found = torch.autograd.grad(ends, leaves, seeds, materialize_grads=True)
            for slot, grad in zip(slots, found, strict=True):
                results[slot] = grad
        return results

    @functools.cached_property
    def _program(self) -> Any:
        return _core.op_program(self._decision, self._rank)

    @functools.cached_property
    def _run_program(self) -> Callable[..., list[Tensor]]:
        program = self._program
        values = padded(program.outputs, len(self._wanted), ABSENT)
        outputs = [v if wanted else ABSENT for v, wanted in zip(values, self._wanted, strict=True)]
        if self._is_gradient:
            return compiled(program, program.inputs + self.shared, outputs)
        return compiled(program, program.inputs, outputs + self.shared)
