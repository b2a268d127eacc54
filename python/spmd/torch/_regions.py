"""Reads and writes regions, which list the (begin, end) intervals of each dimension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Region = Sequence[Sequence[tuple[int, int]]]


def shape_of(region: Region) -> list[int]:
    return [sum(end - begin for begin, end in intervals) for intervals in region]


def index_of(region: Region, device: torch.device) -> tuple[Any, ...]:
    """An index that picks the region out of a tensor, as a view where it is one box."""
    if all(len(intervals) <= 1 for intervals in region):
        return tuple(slice(*intervals[0]) if intervals else slice(0) for intervals in region)
    spans = [[torch.arange(*span, device=device) for span in dim or [(0, 0)]] for dim in region]
    return tuple(torch.meshgrid(*map(torch.cat, spans), indexing="ij"))


def read(tensor: Tensor, region: Region) -> Tensor:
    return tensor[index_of(region, tensor.device)]


def write(tensor: Tensor, region: Region, values: Tensor) -> None:
    tensor[index_of(region, tensor.device)] = values.reshape(shape_of(region))
