"""A model that trains under a plan."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from spmd import _core
from spmd._core import Layout, Mesh
from spmd._errors import Error
from spmd._plan import Plan
from spmd.torch._passes import SEED, Passes
from spmd.torch._placements import from_device_mesh
from spmd.torch._redistribute import check_tensor, redistribute, shard
from spmd.torch._schedule import Context


class _Step(torch.autograd.Function):  # type: ignore[misc]
    """The whole graph, as one node of autograd. Its inputs are the trained parameters."""

    @staticmethod
    def forward(ctx: Any, passes: Passes, context: Context, values: Any, *_: Tensor) -> Any:
        results = passes.forward_and_save(context, values)
        count = len(results) - len(passes.saved)
        ctx.passes, ctx.context = passes, context
        ctx.save_for_backward(*results[count:])
        ctx.set_materialize_grads(False)
        return tuple(result.detach() for result in results[:count])

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, seed: Tensor | None, *others: Tensor | None) -> tuple[Any, ...]:
        if seed is None or any(grad is not None for grad in others):
            raise Error("the plan has the gradients of the model's first output only")
        values = dict(zip(ctx.passes.saved, ctx.saved_tensors, strict=True)) | {SEED: seed}
        with torch.autocast(seed.device.type, enabled=False):
            grads = ctx.passes.backward(ctx.context, values)
        # Autograd may keep a gradient as .grad, which is then changed in place.
        seen = {seed.data_ptr()}
        for index, grad in enumerate(grads):
            grads[index] = grad.clone() if grad.data_ptr() in seen else grad
            seen.add(grad.data_ptr())
        return None, None, None, *grads


def _whole(layout: Layout, mesh: Mesh) -> Layout:
    return Layout(mesh, layout.shape, dtype=layout.dtype)


def _replicas(layout: Layout) -> int:
    """How many devices hold each element."""
    cuts = [cut for cuts in layout.dims_mapping for cut in cuts]
    sizes = (layout.mesh.shape[c] if isinstance(c, int) else c.get("size", 1) for c in cuts)
    return layout.mesh.size // math.prod(sizes)


def _state_of(module: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, under all their names."""
    kinds = module.named_parameters, module.named_buffers
    return {name: tensor for kind in kinds for name, tensor in kind(remove_duplicate=False)}


def _held_by(state: Mapping[str, Tensor], data: Any) -> dict[int, str]:
    """A name in `state` for each of the plan's sources that it has."""
    sources = {name: s for s in data.sources if not s.is_input for name in s.names if name in state}
    names = {source.version: name for name, source in sources.items()}
    versions = {id(state[name]): source.version for name, source in sources.items()}
    for name, source in sources.items():
        tensor = state[name]
        if tensor is not state[names[source.version]] or versions[id(tensor)] != source.version:
            raise Error(f"{name}: the model and the plan differ in what it is tied to", name)
        if source.is_buffer and isinstance(tensor, nn.Parameter) and tensor.requires_grad:
            raise Error(f"{name}: it was frozen when the plan was made; freeze it, or plan again")
    return names


class ParallelModule(nn.Module):  # type: ignore[misc]
    """This rank's share of a model; `parallelize` gives one.

    Its parameters and buffers have the model's names, and are plain tensors: this rank's shards of
    `layouts`. It returns this rank's shards of `output_layouts`.
    """

    def __init__(self, model: nn.Module, plan: Plan, mesh: Mesh, device: torch.device) -> None:
        super().__init__()
        data = _core.plan_data(plan, mesh)
        self.mesh = mesh
        self.layouts: dict[str, Layout] = {}
        self.output_layouts: list[Layout] = [data.layouts[version] for version in data.outputs]
        self.training = model.training
        self._device = device
        self._signature = plan.signature
        self._inputs = {
            s.names[0].removesuffix(":input"): (s.version, data.layouts[s.version])
            for s in data.sources
            if s.is_input
        }
        for source in data.sources:
            if source.is_input and f"{source.names[0]}:written" in source.names:
                name = source.names[0]
                raise Error(
                    f"{name}: the model writes to this input; let it clone that first", name
                )
        shapes = {name: layout.shape for name, (_, layout) in self._inputs.items()}
        self._numbers = plan.signature.numbers(shapes) if plan.signature else {}
        self._updated: list[int] = list(data.updates)
        self._passes = Passes(data, dist.get_rank())
        self._seed = self._agree_on(plan)
        self._held: dict[int, str] = {}  # the name of each version that this module holds
        self._take_state(model, data)
        self._take_constants(plan, data)
        exported = plan.signature.training if plan.signature else None
        self._planned_mode: bool = model.training if exported is None else exported

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the model's arguments. A tensor may be whole, or already this rank's shard."""
        # A graph from evaluation mode does not show what training would add.
        if self.training != self._planned_mode and (
            self.training or self._updated or self._passes.draws
        ):
            raise Error("a plan has dropout and batch norm in one mode; plan the other one too")
        values = self._input_shards(args, kwargs)
        state = _state_of(self)
        values |= {version: state[name] for version, name in self._held.items()}
        if meta := next((name for name, tensor in state.items() if tensor.is_meta), None):
            raise Error(f"{meta}: has no values; call to_empty, and then load_full_state_dict")
        # The backward pass may read the values from before the update.
        values |= {version: values[version].clone() for version in self._updated}
        trained = [values[version] for version in self._passes.trained]
        self._seed += 1
        context = Context(self._device, self._seed)
        with torch.autocast(self._device.type, enabled=False):
            if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in trained):
                results = _Step.apply(self._passes, context, values, *trained)
            else:
                with torch.no_grad():
                    results = self._passes.forward(context, values)
        count = len(self.output_layouts)
        for version, result in zip(self._updated, results[count:], strict=True):
            state[self._held[version]].detach().copy_(result.detach())
        if self._signature:
            return self._signature.result(results[:count], self._numbers)
        return results[0] if count == 1 else tuple(results[:count])

    def full_state_dict(self) -> dict[str, Tensor]:
        """The whole model's state on the CPU of the mesh's first rank; empty on the others.

        All ranks call it.
        """
        state = {}
        for name, tensor in self.state_dict().items():
            layout = self.layouts[name]
            whole = redistribute(tensor, layout, _whole(layout, self._first_rank()))
            if whole is not None:
                state[name] = whole.to("cpu", copy=True)
        return state

    def load_full_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Takes this rank's shards from the whole model's state, which may be memory-mapped."""
        self.load_state_dict(
            {n: shard(x, self.layouts[n]) if n in self.layouts else x for n, x in state.items()}
        )

    def clip_grad_norm_(self, max_norm: float) -> Tensor:
        """As torch.nn.utils.clip_grad_norm_, for the whole model's norm. All ranks call it."""
        squares = torch.zeros((), device=self._device)
        for name, parameter in self.named_parameters():
            if parameter.grad is not None:
                squares += parameter.grad.float().square().sum() / _replicas(self.layouts[name])
        terms = Layout(self.mesh, [], partial=list(range(len(self.mesh.shape))))
        norm = redistribute(squares, terms, Layout(self.mesh, [])).sqrt()
        nn.utils.clip_grads_with_norm_(self.parameters(), max_norm, norm)
        return norm

    def _first_rank(self) -> Mesh:
        return Mesh([1], devices=self.mesh.devices[:1])

    def _from_first_rank(self, tensor: Tensor, layout: Layout) -> Tensor:
        first = dist.get_rank() == self.mesh.devices[0]
        sent = tensor.detach().to(self._device) if first else None
        held = redistribute(sent, _whole(layout, self._first_rank()), layout, device=self._device)
        return held.clone(memory_format=torch.contiguous_format)

    def _agree_on(self, plan: Plan) -> int:
        """Checks that all ranks have one plan, and gives a random seed that they share."""
        digest = zlib.crc32(repr((plan.tensors, plan.collectives)).encode())
        own = torch.tensor([digest, -digest, torch.initial_seed() % 2**62], device=self._device)
        axes = list(range(len(self.mesh.shape)))
        terms = Layout(self.mesh, [3], dtype="int64", partial=axes, reduce="max")
        most, least, seed = redistribute(own, terms, _whole(terms, self.mesh)).tolist()
        if most != -least:
            raise Error("plan: the ranks have different plans; share the spec of one, by to_spec()")
        return int(seed) << 20 & 2**62 - 1

    def _take_state(self, model: nn.Module, data: Any) -> None:
        state = _state_of(model)
        self._held = _held_by(state, data)
        planned = {id(state[name]): data.layouts[version] for version, name in self._held.items()}
        flags = torch.tensor([tensor.is_meta for tensor in state.values()], dtype=torch.bool)
        empty = self._from_first_rank(flags, Layout(self.mesh, flags.shape, dtype="bool")).tolist()
        persistent = model.state_dict().keys()
        shards: dict[int, Tensor] = {}
        for (name, tensor), is_meta in zip(state.items(), empty, strict=True):
            layout = planned.get(id(tensor)) or Layout(self.mesh, tensor.shape, dtype=tensor.dtype)
            check_tensor(name, tensor, layout.dtype, layout.shape)
            if layout.partial:
                raise Error(f"{name}: an optimizer cannot update {layout}, which is partial", name)
            if id(tensor) not in shards:
                held = (
                    shard(tensor.to("meta"), layout)
                    if is_meta
                    else self._from_first_rank(tensor, layout)
                )
                trainable = isinstance(tensor, nn.Parameter)
                shards[id(tensor)] = nn.Parameter(held, tensor.requires_grad) if trainable else held
            self._hold(name, shards[id(tensor)], layout, name in persistent)

    def _take_constants(self, plan: Plan, data: Any) -> None:
        for source in data.sources:
            if source.is_input or source.version in self._held:
                continue
            elements = _core.source_elements(plan, source.tensor)
            if elements is None or source.version in data.gradients:
                raise Error(f"model: it has no {source.names[0]}, which the plan reads", "model")
            layout = data.layouts[source.version]
            flat = torch.tensor(elements, dtype=getattr(torch, layout.dtype))
            whole = flat.expand(math.prod(layout.shape)).reshape(layout.shape)
            name = self._held[source.version] = f"_constant_{source.tensor}"
            self._hold(name, shard(whole, layout).to(self._device, copy=True), layout, False)

    def _hold(self, name: str, tensor: Tensor, layout: Layout, persistent: bool) -> None:
        *path, leaf = name.split(".")
        owner: nn.Module = self
        for part in path:
            if part not in owner._modules:
                owner.add_module(part, nn.Module())
            owner = owner.get_submodule(part)
        if isinstance(tensor, nn.Parameter):
            owner.register_parameter(leaf, tensor)
        else:
            owner.register_buffer(leaf, tensor, persistent)
        self.layouts[name] = layout

    def _input_shards(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[Any, Tensor]:
        if self._signature:
            given = self._signature.bind(tuple(args), kwargs)
        else:
            given = dict(zip(self._inputs, args, strict=False)) | kwargs
            if given.keys() != self._inputs.keys() or len(args) + len(kwargs) != len(given):
                raise Error(f"the plan's inputs are {', '.join(self._inputs)}; give each once")
        shards = {}
        for name, (version, layout) in self._inputs.items():
            tensor = given[name]
            local = layout.local_shape(dist.get_rank())
            check_tensor(name, tensor, layout.dtype, layout.shape, local)
            if tensor.requires_grad and torch.is_grad_enabled():
                raise Error(f"{name}: a plan has no gradient for an input; detach it", name)
            held = tensor if tensor.shape == local else shard(tensor, layout)
            shards[version] = held.to(self._device)
        return shards


def parallelize(model: nn.Module, plan: Plan, device_mesh: DeviceMesh) -> ParallelModule:
    """This rank's share of `model`, which runs as `plan` says. All ranks of the mesh call it.

    The weights are those of the mesh's first rank, so the others' may be on the meta device.
    `model` is left as it is, and is not kept. To train, plan with `train=True`, and give the
    result's parameters to any optimizer that treats elements one by one.
    """
    mesh = from_device_mesh(device_mesh)
    renamed = mesh.axes and plan.mesh.axes and mesh.axes != plan.mesh.axes
    if mesh.shape != plan.mesh.shape or renamed:
        raise Error(f"device_mesh: the plan is for {plan.mesh}, not {mesh}", "device_mesh")
    if dist.get_rank() not in mesh.devices:
        raise Error(f"device_mesh: rank {dist.get_rank()} is not in it", "device_mesh")
    device = torch.empty(0, device=device_mesh.device_type).device
    return ParallelModule(model, plan, Mesh(mesh.shape, plan.mesh.axes, mesh.devices), device)
