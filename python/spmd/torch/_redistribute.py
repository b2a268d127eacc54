"""Reshards of real tensors."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from spmd import _core
from spmd._core import Layout, ReshardPlan
from spmd._errors import Error
from spmd.torch import _regions
from spmd.torch._program import compiled
from spmd.torch._schedule import Context


def check_tensor(name: str, tensor: Any, dtype: str, *shapes: tuple[int, ...]) -> None:
    """Raises unless `tensor` is a plain one of this dtype and one of these shapes."""
    wanted = f"{dtype}{' or '.join(str(list(shape)) for shape in dict.fromkeys(shapes))}"
    if not isinstance(tensor, Tensor) or hasattr(tensor, "device_mesh"):
        raise Error(f"{name}: expected a plain tensor, {wanted}, not {type(tensor).__name__}", name)
    if tensor.dtype != getattr(torch, dtype) or tensor.shape not in shapes:
        given = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
        raise Error(f"{name}: expected {wanted}, not {given}", name)


def shard(tensor: Tensor, layout: Layout, device: int | None = None) -> Tensor:
    """What `device`, by default this rank, holds of a whole tensor. It may be a view."""
    check_tensor("tensor", tensor, layout.dtype, layout.shape)
    if layout.partial:
        raise Error(f"{layout} has a pending reduction, which a whole tensor does not tell")
    return _regions.read(tensor, layout.region(dist.get_rank() if device is None else device))


def mover(plan: ReshardPlan, rank: int) -> Callable[..., list[Any]]:
    """A function from a Context and this rank's shard to a list of its new one; None for none."""
    program = _core.reshard_program(plan, rank)
    run = compiled(program, program.inputs, program.outputs)
    target = plan.target
    shape = target.local_shape(rank) if rank in target.mesh.devices else None
    return lambda *arguments: [x if x is None else x.reshape(shape) for x in run(*arguments)]


@functools.lru_cache(maxsize=1024)
def _cached_mover(source: Layout, target: Layout, rank: int, options: str) -> Callable[..., Any]:
    return mover(_core.reshard(source, target, **json.loads(options)), rank)


def _without_partial(layout: Layout) -> Layout:
    return Layout(layout.mesh, layout.shape, layout.dims_mapping, dtype=layout.dtype)


class _Redistribute(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, source: Layout, target: Layout, options: Any) -> Any:
        ctx.way = source, target, options
        return redistribute(tensor, source, target, **options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
        source, target, options = ctx.way
        way_back = _without_partial(target), _without_partial(source)  # each term has it all
        return redistribute(grad, *way_back, **options), None, None, None


def redistribute(
    tensor: Tensor | None,
    source: Layout,
    target: Layout,
    *,
    device: torch.device | str | None = None,
    **options: Any,
) -> Any:
    """Turns this rank's shard of `source` into its shard of `target`, which may be a view of it.

    Every rank of either mesh calls it. One outside the source's passes None, and gets its result
    on `device` (by default PyTorch's); one outside the target's gets None. `options` are those of
    `spmd.reshard`. Gradients flow if both meshes have the same ranks and only sums are pending.
    """
    rank = dist.get_rank()
    sources, targets = source.mesh.devices, target.mesh.devices
    if rank in sources:
        check_tensor("tensor", tensor, source.dtype, source.local_shape(rank))
    elif tensor is not None:
        raise Error(f"tensor: rank {rank} is not in the source's mesh, so pass None", "tensor")
    elif rank not in targets:
        return None
    if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
        if set(sources) != set(targets) or {source.reduce, target.reduce} != {"sum"}:
            raise Error("tensor: no gradient flows through this reshard; detach it", "tensor")
        return _Redistribute.apply(tensor, source, target, options)
    place = torch.device(device or torch.get_default_device()) if tensor is None else tensor.device
    return _cached_mover(source, target, rank, json.dumps(options))(Context(place), tensor)[0]
