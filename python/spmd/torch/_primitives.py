"""The primitives of spmd/program.h, in PyTorch. A value may have any shape of its size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from spmd._errors import Error
from spmd.torch._schedule import Context

Loops = Sequence[int]


def identity(reduce: str, dtype: torch.dtype) -> float:
    """The value that adds nothing to a reduction."""
    if reduce not in ("max", "min"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "max" else math.inf
    if dtype == torch.bool:
        return reduce == "min"
    return int(torch.iinfo(dtype).min if reduce == "max" else torch.iinfo(dtype).max)


def fold(terms: Tensor, reduce: str) -> Tensor:
    """Reduces the last dimension."""
    if terms.shape[-1] == 0:
        return terms.new_full(terms.shape[:-1], identity(reduce, terms.dtype))
    return getattr(torch, _FOLDS[reduce])(terms, -1)


_FOLDS = {"sum": "sum", "prod": "prod", "max": "amax", "min": "amin"}


def _uniform(seed: Tensor, counter: Tensor) -> Tensor:
    """Uniform of spmd/function.h, in integers that wrap as unsigned ones do."""

    def shifted(bits: Tensor, count: int) -> Tensor:
        return (bits >> count) & ((1 << 64 - count) - 1)

    state = seed
    for step in 1, counter + 1:
        state = state + (0x9E3779B97F4A7C15 - 2**64) * step
        state = (state ^ shifted(state, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
        state = (state ^ shifted(state, 27)) * (0x94D049BB133111EB - 2**64)
        state = state ^ shifted(state, 31)
    return shifted(state, 40).float() * 2**-24


def _integer_safe(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """A division in which an integer divisor of 0 stops nothing; a mask may hide its result."""
    return lambda a, b: function(a, b if b.is_floating_point() else b + (b == 0))


# The functions that PyTorch has under no name, or another one.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "negate": torch.neg,
    "equal": torch.eq,
    "trigamma": lambda a: torch.polygamma(1, a),
    "floor_divide": _integer_safe(torch.floor_divide),
    "remainder": _integer_safe(torch.remainder),
}


class Compute:
    """One instruction, bound to its operands."""

    def __init__(self, instruction: Any, context: Context, values: Sequence[Tensor]) -> None:
        count = len(instruction.operand_loops)
        lengths = iter(values[count:])
        self._instruction = instruction
        self._context = context
        self._operands = values[:count]
        self._sizes = [int(next(lengths)) if size is None else size for size in instruction.sizes]
        self._dtype = getattr(torch, instruction.dtype)
        self._loops: Loops = instruction.result_loops
        self._along: Loops = instruction.along

    def run(self) -> Tensor:
        result = getattr(self, f"_{self._instruction.primitive}")()
        return result.to(self._dtype).expand(self._shape(self._loops))

    def _shape(self, loops: Loops) -> list[int]:
        return [self._sizes[loop] for loop in loops]

    def _view(self, operand: int, order: Loops) -> Tensor:
        """An operand with a dimension for each loop in `order`, of size 1 if it lacks that loop."""
        loops = self._instruction.operand_loops[operand]
        dense = self._operands[operand].reshape(self._shape(loops))
        strides = dict.fromkeys(order, 0)
        for loop, stride in zip(loops, dense.stride(), strict=True):
            strides[loop] += stride
        sizes = [self._sizes[loop] if loop in loops else 1 for loop in order]
        return dense.as_strided(sizes, list(strides.values()))

    def _rows(self, operand: int, outer: Loops, inner: Loops) -> Tensor:
        """The same, with the loops in `inner` spread out and joined into one last dimension."""
        view = self._view(operand, [*outer, *inner])
        sizes = view.shape[: len(outer)]
        spread = self._shape(inner)
        return view.expand([*sizes, *spread]).reshape([*sizes, math.prod(spread)])

    def _from_rows(self, rows: Tensor, outer: Loops) -> Tensor:
        """The result, from a tensor over `outer` and then the loops along which it was computed."""
        order = [*outer, *self._along]
        dense = rows.reshape([*rows.shape[:-1], *self._shape(self._along)])
        return dense.permute([order.index(loop) for loop in self._loops])

    def _others(self, *taken: Loops) -> list[int]:
        return [loop for loop in range(len(self._sizes)) if all(loop not in some for some in taken)]

    def _working(self, real: bool = False) -> torch.dtype:
        """A dtype that is wide enough. As in PyTorch, a scalar does not widen a tensor."""
        if not real and not any(operand.is_floating_point() for operand in self._operands):
            return torch.int64
        pairs = zip(self._operands, self._instruction.operand_loops, strict=True)
        dtypes = {operand.dtype for operand, loops in pairs if loops} or {torch.float64}
        wide = {torch.int32, torch.int64, torch.float64} & dtypes or self._dtype == torch.float64
        return torch.float64 if wide else torch.float32

    def _map(self) -> Tensor:
        name = self._instruction.function
        operands = [self._view(i, self._loops) for i in range(len(self._operands))]
        if name == "copy":
            return operands[0]
        if name == "where":
            return torch.where(operands[0].bool(), *(x.to(self._dtype) for x in operands[1:]))
        if name == "uniform":
            return _uniform(operands[0].long() ^ self._context.seed, operands[1].long())
        if name == "poisson":
            raise Error("plan: poisson cannot be run through PyTorch")
        dtype = torch.int64 if name.startswith("bitwise") else self._working(self._instruction.real)
        return (_FUNCTIONS.get(name) or getattr(torch, name))(*(x.to(dtype) for x in operands))

    def _iota(self) -> Tensor:
        shape = self._shape(self._loops)
        return torch.arange(math.prod(shape), device=self._context.device).reshape(shape)

    def _reduce(self) -> Tensor:
        rows = self._rows(0, self._loops, self._others(self._loops))
        dtype = self._working() if rows.shape[-1] else self._dtype
        return fold(rows.to(dtype), self._instruction.reduce)

    def _contract(self) -> Tensor:
        first, second = self._instruction.operand_loops
        a, b = self._operands
        dtype = a.dtype if a.dtype == b.dtype and a.is_floating_point() else self._working()
        kept = [loop for loop in self._loops if loop in first or loop in second]
        a, b = a.reshape(self._shape(first)).to(dtype), b.reshape(self._shape(second)).to(dtype)
        product = torch.einsum(a, first, b, second, kept)
        return product.reshape([self._sizes[loop] if loop in kept else 1 for loop in self._loops])

    def _gather(self) -> Tensor:
        source = self._rows(0, self._loops, self._along)
        index = self._view(1, self._loops).long()
        shape = self._shape(self._loops)
        if source.shape[-1] == 0:
            return source.new_zeros(shape)
        places = index.clamp(min=0).expand(shape).unsqueeze(-1)
        found = source.expand(*shape, -1).gather(-1, places).squeeze(-1)
        return found.masked_fill_(index < 0, 0)

    def _scatter(self) -> Tensor:
        outer = [loop for loop in self._loops if loop not in self._along]
        folded = self._others(self._loops)
        shape = [*self._shape(outer), math.prod(self._shape(folded))]
        least = torch.float32 if self._dtype.is_floating_point else torch.int64
        updates = self._rows(0, outer, folded).to(torch.promote_types(self._dtype, least))
        length = math.prod(self._shape(self._along))
        reduce = self._instruction.reduce
        # One more place, at the front, takes what a negative index sends nowhere.
        places = self._rows(1, outer, folded).long().clamp(min=-1) + 1
        rows = updates.new_full([*shape[:-1], length + 1], identity(reduce, self._dtype))
        rows.scatter_reduce_(-1, places.expand(shape), updates.expand(shape), _FOLDS[reduce])
        return self._from_rows(rows[..., 1:], outer)

    def _scan(self) -> Tensor:
        outer = self._others(self._along)
        rows = self._rows(0, outer, self._along).to(self._working())
        running = getattr(torch, f"cum{self._instruction.reduce}")(rows, -1)
        return self._from_rows(running if isinstance(running, Tensor) else running.values, outer)

    def _argsort(self) -> Tensor:
        outer = self._others(self._along)
        return self._from_rows(
            self._rows(0, outer, self._along).argsort(dim=-1, stable=True), outer
        )
