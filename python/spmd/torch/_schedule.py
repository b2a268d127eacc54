"""Straight-line code on tensors, which drops each value after its last use."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import torch

ABSENT = -1  # the key of an operand or a result that there is not


class Context(NamedTuple):
    device: torch.device
    seed: int = 0  # changes every random draw


# Takes a Context and then a tensor or None for each key that is read.
Run = Callable[..., Sequence[Any]]


class Step(Protocol):
    @property
    def reads(self) -> Sequence[Hashable]: ...
    @property
    def writes(self) -> Sequence[Hashable]: ...


@dataclass(frozen=True)
class Task:
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    run: Run


AnyStep = TypeVar("AnyStep", bound=Step)


def needed(
    steps: Sequence[AnyStep], wanted: Iterable[Hashable]
) -> tuple[list[AnyStep], set[Hashable]]:
    """The steps that the `wanted` keys depend on, and the keys that are wanted or read."""
    live = set(wanted) - {ABSENT}
    kept = []
    for step in reversed(steps):
        if not live.isdisjoint(step.writes):
            kept.append(step)
            live.update(key for key in step.reads if key != ABSENT)
    return kept[::-1], live


class Schedule:
    """Runs those of `tasks` that the keys in `outputs` and `effects` depend on."""

    def __init__(
        self, tasks: Sequence[Task], outputs: Sequence[Hashable], effects: Iterable[Hashable] = ()
    ) -> None:
        self._tasks, live = needed(tasks, [*outputs, *effects])
        self._outputs = outputs
        self.inputs = live.difference(*(task.writes for task in self._tasks))
        last = {key: i for i, task in enumerate(self._tasks) for key in (*task.writes, *task.reads)}
        self._dropped: list[list[Hashable]] = [[] for _ in self._tasks]
        for key in last.keys() - {ABSENT, *outputs}:
            self._dropped[last[key]].append(key)

    def __call__(self, context: Context, values: dict[Hashable, Any]) -> list[Any]:
        """Consumes `values`, which has at least the keys in `inputs`."""
        values[ABSENT] = None
        for task, dropped in zip(self._tasks, self._dropped, strict=True):
            operands = (values[key] for key in task.reads)
            values.update(zip(task.writes, task.run(context, *operands), strict=False))
            values[ABSENT] = None
            for key in dropped:
                values.pop(key, None)
        return [values[key] for key in self._outputs]
