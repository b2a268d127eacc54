"""A plan's forward and backward pass, as one rank runs them. A value's key is its version."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from spmd import _core
from spmd._core import Decision, Layout
from spmd.torch._ops import LocalOp, padded
from spmd.torch._redistribute import mover
from spmd.torch._schedule import ABSENT, Context, Run, Schedule, Task, needed

SEED = "seed"  # the key of the first output's gradient


def _bucket(move: Run, length: int, shapes: Sequence[tuple[int, ...]]) -> Run:
    sizes = [math.prod(shape) for shape in shapes]
    padding = length - sum(sizes)

    def run(context: Context, *shards: Tensor) -> list[Tensor]:
        joined = torch.cat([*(x.reshape(-1) for x in shards), shards[0].new_zeros(padding)])
        parts = move(context, joined)[0].split([*sizes, padding])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=False)]

    return run


def _for_node(op: LocalOp, node: int) -> Run:
    """Gives each node random draws of its own, which its gradient repeats."""
    return lambda context, *values: op(context._replace(seed=context.seed ^ node << 40), *values)


class Passes:
    """`data` is from _core.plan_data, with layouts on a mesh of ranks."""

    def __init__(self, data: Any, rank: int) -> None:
        self._rank = rank
        self._layouts: list[Layout] = data.layouts
        self._first = data.outputs[0]
        self._local_op = functools.cache(LocalOp)
        self._mover = functools.cache(lambda plan: mover(plan, rank))
        results = [*data.outputs, *data.updates.values()]
        actions, self._live = needed(data.actions, [*results, *data.gradients.values()])
        self._decisions = {action.decision for action in actions if action.kind == "call"}
        self._sharing = self._nodes_that_share(actions)
        forward = [self._task(action) for action in actions if action.phase == "forward"]
        backward = [self._task(action) for action in actions if action.phase == "backward"]
        # An optimizer wants each gradient in the layout of its parameter.
        backward += [
            Task([grad], [("grad", parameter)], self._move(grad, parameter))
            for parameter, grad in data.gradients.items()
        ]
        self.trained: list[int] = list(data.gradients)
        self.backward = Schedule(backward, [("grad", parameter) for parameter in self.trained])
        self.saved: list[Hashable] = list(self.backward.inputs - {SEED})
        self.forward = Schedule(forward, results)
        self.forward_and_save = Schedule(forward, [*results, *self.saved])

    @functools.cached_property
    def draws(self) -> bool:
        """Whether the forward pass draws random numbers. All ranks answer for the first one."""
        first = self._layouts[self._first].mesh.devices[0]
        return any(
            getattr(instruction, "function", None) == "uniform"
            for decision in self._decisions
            for instruction in _core.op_program(decision, first).body
        )

    @staticmethod
    def _nodes_that_share(actions: Sequence[Any]) -> set[int]:
        """The cooperative nodes whose gradient has the layouts of their one forward action."""
        calls: dict[int, list[Decision]] = {}
        for action in actions:
            if action.kind == "call" and action.decision.cooperative:
                calls.setdefault(action.node, []).append(action.decision)
        return {
            action.node
            for action in actions
            if action.kind == "gradient"
            and [(call.inputs, call.outputs) for call in calls.get(action.node, [])]
            == [(action.decision.inputs, action.decision.outputs)]
        }

    def _move(self, source: int, target: int) -> Run:
        return self._mover(_core.reshard(self._layouts[source], self._layouts[target]))

    def _task(self, action: Any) -> Task:
        if action.kind == "seed":
            return Task([SEED], action.writes, self._move(self._first, action.writes[0]))
        if action.kind == "reshard":
            return Task(action.reads, action.writes, self._mover(action.plan))
        if action.kind == "bucket":
            shapes = [self._layouts[version].local_shape(self._rank) for version in action.writes]
            run = _bucket(self._mover(action.plan), action.plan.target.shape[0], shapes)
            return Task(action.reads, action.writes, run)
        return self._op_task(action)

    def _op_task(self, action: Any) -> Task:
        decision = action.decision
        wanted = tuple(version in self._live for version in action.writes)
        op = self._local_op(decision, self._rank, wanted, action.node in self._sharing)
        shared = [(action.node, index) for index in range(len(op.shared))]
        reads = padded(action.reads[: action.operands], len(decision.inputs), ABSENT)
        writes = action.writes
        if action.kind == "gradient":
            grads = padded(action.reads[action.operands :], len(decision.output_grads), ABSENT)
            reads += grads + shared
        else:
            writes = padded(writes, len(decision.outputs), ABSENT) + shared
        return Task(reads, writes, _for_node(op, action.node))
