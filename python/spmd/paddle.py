"""Meshes and layouts, to and from PaddlePaddle's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle.distributed import Partial, Placement, ProcessMesh, ReduceType, Replicate, Shard

from spmd._convert import check_placements, dimension, from_axes, refusal, require_whole_axes
from spmd._core import Layout, Mesh

_REDUCTIONS = {
    name: getattr(ReduceType, f"kRed{name.title()}")
    for name in ("sum", "avg", "max", "min", "prod", "any", "all")
}


def to_process_mesh(mesh: Mesh) -> ProcessMesh:
    """The same grid, with device ids for process ids."""
    return ProcessMesh(np.reshape(mesh.devices, mesh.shape), mesh.axes or None)


def from_process_mesh(mesh: ProcessMesh) -> Mesh:
    """The same grid, with process ids for device ids."""
    return Mesh(mesh.shape, mesh.dim_names, mesh.process_ids)


def _require_same_pieces(layout: Layout) -> None:
    """Paddle gives the last device what is left, and fails where that is less than nothing."""
    for dim, (cuts, even) in enumerate(zip(layout.dims_mapping, layout.even, strict=True)):
        if even or not cuts:
            continue
        size = layout.shape[dim]
        if len(cuts) > 1:
            raise refusal("Paddle", layout, f"dimension {dim} is cut unevenly more than once")
        count = layout.mesh.shape[cuts[0]]
        if size >= 0 and -(-size // count) * (count - 1) > size:
            raise refusal("Paddle", layout, f"it cannot cut {size} elements in {count}")


def to_placements(layout: Layout) -> list[Placement]:
    """One for each mesh axis. Raises spmd.Error if Paddle cannot express the layout."""
    require_whole_axes("Paddle", layout)
    placements: list[Placement] = [Replicate() for _ in layout.mesh.shape]
    for axis in layout.partial:
        placements[axis] = Partial(_REDUCTIONS[layout.reduce])
    packed = 0
    for dim, cuts in enumerate(layout.dims_mapping):
        match cuts:
            case [int(axis)]:
                placements[axis] = Shard(dim)
            case [{"blocks": int(count)}, int(axis)] if not packed:
                placements[axis] = Shard(dim, split_factor=count)
                packed += 1
            case _ if all(isinstance(cut, int) for cut in cuts):
                for order, axis in enumerate(cuts):
                    placements[axis] = Shard(dim, shard_order=order)
            case _:
                cause = "it has only equal blocks, in one dimension, which one axis then cuts"
                raise refusal("Paddle", layout, cause)
    _require_same_pieces(layout)
    return placements


def _fields(shard: Placement) -> dict[str, int]:
    """A tensor's shard that has an order shows its fields only in its text."""
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", str(shard))}


def from_placements(
    mesh: Mesh, shape: Sequence[int], placements: Sequence[Placement], dtype: object = "float32"
) -> Layout:
    """The inverse of `to_placements`."""
    check_placements(mesh, placements)
    names = {kind: name for name, kind in _REDUCTIONS.items()}
    pending = {axis: names[p.reduce_type()] for axis, p in enumerate(placements) if p.is_partial()}
    shards = [(axis, _fields(p)) for axis, p in enumerate(placements) if p.is_shard()]
    dims: list[list[Any]] = [[] for _ in shape]
    for axis, shard in sorted(shards, key=lambda pair: pair[1].get("shard_order", 0)):
        dims[dimension(shard["dim"], shape)] += [{"blocks": shard.get("split_factor", 1)}, axis]
    layout = from_axes(mesh, shape, dtype, dims, pending)
    _require_same_pieces(layout)
    return layout


def layout_of(tensor: paddle.Tensor) -> Layout:
    """The layout of a distributed tensor."""
    mesh = from_process_mesh(tensor.process_mesh)
    return from_placements(mesh, tensor.shape, tensor.placements, tensor.dtype)
