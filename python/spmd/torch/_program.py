"""Runs one device's program, as the library lowers an op or a reshard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spmd.torch import _collectives, _regions
from spmd.torch._primitives import Compute, identity
from spmd.torch._schedule import Schedule, Task


def _copy(copy: Any, operand: Tensor) -> Tensor:
    part = _regions.read(operand.reshape(copy.operand_shape), copy.source)
    if part.shape == copy.result_shape:
        # A view would keep all of the operand alive.
        return part if part.numel() == operand.numel() else part.clone()
    result = part.new_full(copy.result_shape, identity(copy.fill, part.dtype))
    _regions.write(result, copy.target, part)
    return result


def _runner(instruction: Any, devices: Sequence[int]) -> Callable[..., list[Tensor]]:
    if instruction.kind == "compute":
        return lambda context, *values: [Compute(instruction, context, values).run()]
    if instruction.kind == "copy":
        return lambda _, operand: [_copy(instruction, operand)]
    if instruction.kind == "collective":
        ranks = [devices[member] for member in instruction.group]
        return lambda _, *values: [_collectives.run(instruction, ranks, *values)]
    real = any(isinstance(element, float) for element in instruction.elements[:1])
    exact = torch.tensor(instruction.elements, dtype=torch.float64 if real else torch.int64)
    constant = exact.to(getattr(torch, instruction.dtype))
    return lambda context: [constant.to(context.device, copy=True)]


def collectives_of(program: Any, label: str) -> list[int]:
    """The values that the collectives with this label give."""
    return [one.result for one in program.body if one.kind == "collective" and one.label == label]


def compiled(
    program: Any, inputs: Sequence[int], outputs: Sequence[int]
) -> Callable[..., list[Tensor]]:
    """A function from a Context and the values `inputs` to the values `outputs`, in any shape.

    Every collective that `inputs` does not stand in for is run, since another rank may need it.
    """
    body = [one for one in program.body if one.result not in inputs]
    tasks = [Task(one.reads, [one.result], _runner(one, program.devices)) for one in body]
    schedule = Schedule(tasks, outputs, [one.result for one in body if one.kind == "collective"])
    return lambda context, *values: schedule(context, dict(zip(inputs, values, strict=True)))
