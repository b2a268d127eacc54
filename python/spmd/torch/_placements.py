"""Meshes and layouts, to and from DTensor's.

DTensor cuts in the order of the mesh's axes, each time what the device holds so far. A strided
shard first sets `split_factor` blocks apart, which stand for the cuts that are more major but come
later or never.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from spmd._convert import check_placements, dimension, from_axes, refusal, require_whole_axes
from spmd._core import Layout, Mesh
from spmd._errors import Error

_THEIR_REDUCTIONS = {"prod": "product", "any": "max", "all": "min"}


def to_device_mesh(mesh: Mesh, device_type: str) -> DeviceMesh:
    """The same grid. Like any new DeviceMesh, it must be made on all ranks."""
    ranks = torch.tensor(mesh.devices).reshape(mesh.shape)
    return DeviceMesh(device_type, ranks, mesh_dim_names=tuple(mesh.axes) or None)


def from_device_mesh(mesh: DeviceMesh) -> Mesh:
    """The same grid, with ranks for device ids."""
    return Mesh(mesh.shape, mesh.mesh_dim_names, mesh.mesh.flatten().tolist())


def to_placements(layout: Layout) -> list[Placement]:
    """One for each mesh axis. Raises spmd.Error if DTensor cannot express the layout."""
    require_whole_axes("DTensor", layout)
    sizes = layout.mesh.shape
    placements: list[Placement] = [Replicate() for _ in sizes]
    for axis in layout.partial:
        placements[axis] = Partial(_THEIR_REDUCTIONS.get(layout.reduce, layout.reduce))
    for dim, cuts in enumerate(layout.dims_mapping):
        if any(isinstance(cut, dict) and isinstance(cut["blocks"], list) for cut in cuts):
            raise refusal("DTensor", layout, "its blocks are all of one size; split the tensor")
        axes = [cut for cut in cuts if isinstance(cut, int)]
        in_order = cuts == sorted(axes) or (len(cuts), len(axes)) == (2, 1)
        if not in_order and not layout.even[dim]:
            cause = f"dimension {dim} is uneven, and not cut in the order of the mesh's axes"
            raise refusal("DTensor", layout, cause)
        for axis in axes:
            major = cuts[: cuts.index(axis)]
            factor = math.prod(
                cut["blocks"] if isinstance(cut, dict) else sizes[cut] if cut > axis else 1
                for cut in major
            )
            placements[axis] = (
                Shard(dim) if factor == 1 else _StridedShard(dim, split_factor=factor)
            )
    return placements


def _cuts_of(mesh: Mesh, size: int, shards: list[tuple[int, int]]) -> list[Any]:
    """The cuts of a dimension, from the axis and the split factor of each of its shards."""
    if len(shards) == 1 or all(factor == 1 for _, factor in shards):
        return [cut for axis, factor in shards for cut in ({"blocks": factor}, axis)]
    cuts: list[dict[str, int]] = [{"blocks": size}]
    for axis, factor in shards:
        place = 0
        for count, cutting in (factor, False), (mesh.shape[axis], True):
            done = 1
            while done < count:
                held = cuts[place].get("blocks", 1) if place < len(cuts) else 0
                step = min(held, count // done)
                if step == 0 or max(held, count // done) % step != 0:
                    raise Error(f"strided shards that do not divide {size} evenly are no layout")
                if step > 1:
                    part = {"axis": axis, "pre": done, "size": step}
                    taken = part if cutting else {"blocks": step}
                    cuts[place : place + 1] = [taken, {"blocks": held // step}]
                done *= step
                place += 1
    return cuts


def from_placements(
    mesh: Mesh | DeviceMesh,
    shape: Sequence[int],
    placements: Sequence[Placement],
    dtype: object = "float32",
) -> Layout:
    """The inverse of `to_placements`; `shape` is the global one."""
    if not isinstance(mesh, Mesh):
        mesh = from_device_mesh(mesh)
    check_placements(mesh, placements)
    shards: list[list[tuple[int, int]]] = [[] for _ in shape]
    pending = {}
    for axis, placement in enumerate(placements):
        if isinstance(placement, Shard | _StridedShard):
            factor = getattr(placement, "split_factor", 1)
            shards[dimension(placement.dim, shape)].append((axis, factor))
        elif type(placement) is Partial:
            pending[axis] = "prod" if placement.reduce_op == "product" else placement.reduce_op
        elif not isinstance(placement, Replicate):
            raise Error(f"no layout is like {placement!r}; redistribute the tensor first")
    dims = [_cuts_of(mesh, size, cuts) for size, cuts in zip(shape, shards, strict=True)]
    return from_axes(mesh, shape, dtype, dims, pending)


def layout_of(tensor: DTensor) -> Layout:
    """The layout of which `tensor.to_local()` is this rank's shard."""
    return from_placements(tensor.device_mesh, tensor.shape, tensor.placements, tensor.dtype)
