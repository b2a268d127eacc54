"""Meshes and layouts, to and from JAX's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from spmd._convert import from_axes, refusal, require_whole_axes
from spmd._core import Layout, Mesh
from spmd._errors import Error


def _names(mesh: Mesh) -> list[str]:
    return mesh.axes or [str(axis) for axis in range(len(mesh.shape))]


def to_mesh(mesh: Mesh, **options: Any) -> jax.sharding.Mesh:
    """JAX's mesh of the devices with these ids. Axes without names are called '0', '1', ..."""
    known = {device.id: device for device in jax.devices()}
    if missing := [device for device in mesh.devices if device not in known]:
        raise Error(f"JAX has no device {missing[0]}; it has {len(known)} in all")
    devices = np.array([known[device] for device in mesh.devices]).reshape(mesh.shape)
    return jax.sharding.Mesh(devices, tuple(_names(mesh)), **options)


def from_mesh(mesh: jax.sharding.Mesh) -> Mesh:
    """The same grid of devices, by their ids."""
    names = list(mesh.axis_names)
    unnamed = names == [str(axis) for axis in range(len(names))]
    return Mesh(mesh.devices.shape, None if unnamed else names, mesh.device_ids.ravel().tolist())


def _require_even(layout: Layout) -> None:
    for dim, (cuts, even) in enumerate(zip(layout.dims_mapping, layout.even, strict=True)):
        if cuts and not even:
            cause = f"dimension {dim} is cut unevenly, which JAX pads or refuses; pad it to divide"
            raise refusal("JAX", layout, cause)


def to_partition_spec(layout: Layout) -> PartitionSpec:
    """A pending sum becomes `unreduced` axes. Raises spmd.Error if JAX cannot express it."""
    require_whole_axes("JAX", layout)
    if any(isinstance(cut, dict) for cuts in layout.dims_mapping for cut in cuts):
        raise refusal("JAX", layout, "it has no blocks; reshape them into a dimension")
    if layout.reduce != "sum":
        raise refusal("JAX", layout, f"only a sum can be pending there, not {layout.reduce}")
    _require_even(layout)
    names = _names(layout.mesh)
    dims = [tuple(names[axis] for axis in cuts) or None for cuts in layout.dims_mapping]
    pending = {"unreduced": {names[axis] for axis in layout.partial}} if layout.partial else {}
    return PartitionSpec(*dims, **pending)


def from_partition_spec(
    mesh: Mesh, shape: Sequence[int], spec: PartitionSpec, dtype: Any = "float32"
) -> Layout:
    """Dimensions past the end of `spec` are whole."""
    dims = list(spec.update(unreduced=frozenset(), reduced=frozenset()))
    if any(entry is PartitionSpec.UNCONSTRAINED for entry in dims):
        raise Error(f"{spec} leaves a dimension unconstrained, and so is no one layout")
    dims += [None] * (len(shape) - len(dims))
    pending = dict.fromkeys(spec.unreduced, "sum")
    layout = from_axes(mesh, shape, jax.numpy.dtype(dtype), dims, pending)
    _require_even(layout)
    return layout


def to_sharding(layout: Layout) -> NamedSharding:
    """The mesh and the partition spec together, as `jax.device_put` takes them."""
    spec = to_partition_spec(layout)
    explicit = (jax.sharding.AxisType.Explicit,) * len(layout.mesh.shape)
    # JAX allows an unreduced axis only if it is explicit.
    return NamedSharding(
        to_mesh(layout.mesh, axis_types=explicit if layout.partial else None), spec
    )


def layout_of(array: jax.Array) -> Layout:
    """The layout of an array that has a NamedSharding."""
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding):
        raise Error(f"the array has a {type(sharding).__name__}, which names no mesh")
    return from_partition_spec(from_mesh(sharding.mesh), array.shape, sharding.spec, array.dtype)
