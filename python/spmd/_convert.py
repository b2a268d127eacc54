"""What the conversions to other frameworks' layouts share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spmd._core import Layout, Mesh
from spmd._errors import Error


def refusal(framework: str, layout: Layout, cause: str) -> Error:
    return Error(f"{framework} cannot express {layout} on {layout.mesh}: {cause}")


def require_whole_axes(framework: str, layout: Layout) -> None:
    cuts = [*layout.partial, *(cut for cuts in layout.dims_mapping for cut in cuts)]
    if any(isinstance(cut, dict) and "axis" in cut for cut in cuts):
        raise refusal(framework, layout, "it uses part of a mesh axis; make that part an axis")


def from_axes(
    mesh: Mesh,
    shape: Sequence[int],
    dtype: object,
    dims_mapping: list[Any],
    pending: dict[int, str],
) -> Layout:
    """`pending` has the kind of the reduction on each axis that has one."""
    kinds = sorted(set(pending.values())) or ["sum"]
    if len(kinds) > 1:
        raise Error(f"a layout has one kind of pending reduction, not {' and '.join(kinds)}")
    return Layout(mesh, shape, dims_mapping, dtype=dtype, partial=list(pending), reduce=kinds[0])


def check_placements(mesh: Mesh, placements: Sequence[object]) -> None:
    if len(placements) != len(mesh.shape):
        raise Error(f"the mesh {mesh} needs one placement for each axis, not {len(placements)}")


def dimension(dim: int, shape: Sequence[int]) -> int:
    if not -len(shape) <= dim < len(shape):
        raise Error(f"the shape {list(shape)} has no dimension {dim} to shard")
    return dim % len(shape)
