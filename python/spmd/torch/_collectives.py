"""The collectives of spmd/program.h, over torch.distributed.

A collective uses the process group that has exactly its ranks, such as one of a DeviceMesh.
Without one, the same bytes go from point to point. No group is made here: all ranks of the world
would have to take part in that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import _world

from spmd.torch import _regions
from spmd.torch._primitives import fold

_REDUCE_OPS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}
# Neither gloo nor NCCL reduces these as they are.
_REDUCED_AS = {torch.bool: torch.uint8, torch.int16: torch.int32}


def _bytes(tensor: Tensor) -> Tensor:
    flat = tensor.reshape(-1)
    dense = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return dense.view(torch.uint8)


def _padded(message: Tensor, count: int) -> Tensor:
    missing = count - len(message)
    return torch.cat([message, message.new_zeros(missing)]) if missing else message.contiguous()


class Group:
    """Some ranks, of which this is one. Messages are flat, and listed in the order of `ranks`."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._ranks = ranks
        self._own = ranks.index(dist.get_rank())
        self._handle = None
        self._places: list[int] = []  # of the ranks in the process group
        for handle, places in _world.pg_group_ranks.items():
            if places.keys() == set(ranks) and dist.get_backend(handle) == dist.get_backend():
                self._handle, self._places = handle, [places[rank] for rank in ranks]
                break

    def exchange(self, sends: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
        received = [sends[0].new_empty(count) for count in counts]
        received[self._own] = sends[self._own]
        transfers = [
            dist.P2POp(transfer, _bytes(message), rank)
            for rank, sent, wanted in zip(self._ranks, sends, received, strict=True)
            for transfer, message in ((dist.isend, sent), (dist.irecv, wanted))
            if len(message) and rank != self._ranks[self._own]
        ]
        for request in dist.batch_isend_irecv(transfers) if transfers else ():
            request.wait()
        return received

    def all_to_all(self, sends: Sequence[Tensor], counts: Sequence[int]) -> list[Tensor]:
        if self._handle is None:
            return self.exchange(sends, counts)
        sends, counts = self._by_place(sends), self._by_place(counts)
        received = sends[0].new_empty(sum(counts))
        width = received.element_size()
        sizes = [count * width for count in counts], [len(sent) * width for sent in sends]
        dist.all_to_all_single(_bytes(received), _bytes(torch.cat(sends)), *sizes, self._handle)
        parts = received.split(counts)
        return [parts[place] for place in self._places]

    def all_gather(self, message: Tensor, counts: Sequence[int]) -> list[Tensor]:
        if self._handle is None:
            return self.exchange([message] * len(counts), counts)
        rows = message.new_empty(len(counts), max(counts))
        sent = _bytes(_padded(message, max(counts)))
        dist.all_gather([_bytes(row) for row in rows], sent, self._handle)
        return [rows[place, :count] for place, count in zip(self._places, counts, strict=True)]

    def reduce_scatter(self, terms: Sequence[Tensor], reduce: str) -> Tensor:
        own = terms[self._own]
        if self._handle is None:
            received = self.exchange(terms, [len(own)] * len(terms))
            return fold(torch.stack(received, -1), reduce).to(own.dtype)
        total = own.new_empty(max(map(len, terms)))
        padded = [_padded(term, len(total)) for term in self._by_place(terms)]
        dist.reduce_scatter(
            total, padded, getattr(dist.ReduceOp, _REDUCE_OPS[reduce]), self._handle
        )
        return total[: len(own)]

    def all_reduce(self, term: Tensor, reduce: str) -> Tensor:
        if self._handle is None:
            parts = term.tensor_split(len(self._ranks))
            total = self.reduce_scatter(parts, reduce)
            return torch.cat(self.all_gather(total, [len(part) for part in parts]))
        total = term.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, getattr(dist.ReduceOp, _REDUCE_OPS[reduce]), self._handle)
        return total

    def _by_place(self, items: Sequence[Any]) -> list[Any]:
        return [items[i] for i in sorted(range(len(items)), key=self._places.__getitem__)]


def _sends(collective: Any, operand: Tensor) -> list[Tensor]:
    return [
        operand.new_empty(0) if region is None else _regions.read(operand, region).reshape(-1)
        for region in collective.sends
    ]


def _reduced(collective: Any, group: Group, operand: Tensor) -> Tensor:
    reduce = "sum" if collective.reduce == "avg" else collective.reduce
    terms = operand.to(_REDUCED_AS.get(operand.dtype, operand.dtype))
    if collective.collective == "all_reduce":
        total = group.all_reduce(terms.reshape(-1), reduce)
    else:
        total = group.reduce_scatter(_sends(collective, terms), reduce)
    return (total / len(collective.group) if collective.reduce == "avg" else total).to(
        operand.dtype
    )


def run(collective: Any, ranks: Sequence[int], operand: Tensor, *lengths: Tensor) -> Tensor:
    """This rank's part in a collective among `ranks`."""
    group = Group(ranks)
    kind = collective.collective
    if lengths:
        sent, received = (counts.reshape(-1).tolist() for counts in lengths)
        return torch.cat(group.exchange(operand.reshape(-1).split(sent), received))
    operand = operand.reshape(collective.operand_shape)
    if kind in ("all_reduce", "reduce_scatter"):
        return _reduced(collective, group, operand)
    regions = collective.receives
    counts = [0 if region is None else math.prod(_regions.shape_of(region)) for region in regions]
    if kind == "all_gather":
        messages = group.all_gather(operand.reshape(-1), counts)
    else:
        swap = group.all_to_all if kind == "all_to_all" else group.exchange
        messages = swap(_sends(collective, operand), counts)
    result = operand.new_empty(collective.result_shape)
    for region, message in zip(regions, messages, strict=True):
        if region is not None:
            _regions.write(result, region, message)
    return result
