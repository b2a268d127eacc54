"""What every comparison needs: our figures, a timer for the peers, device meshes and rows."""

from __future__ import annotations

import json
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.testing._internal.distributed.fake_pg import FakeStore

MOST_DEVICES = 64
REPEATS = 10  # of a short call, within a round
ROUNDS = 5  # the fastest counts, since other work on the host only ever slows one
UNITS = [(1, "us"), (1e3, "ms"), (1e6, "s")]


@dataclass(frozen=True)
class Bench:
    folder: Path  # of the built programs
    scratch: Path
    seed: int

    def draw(self) -> random.Random:
        return random.Random(self.seed)

    def library(self, pattern: str, **variables: str) -> dict[str, dict[str, Any]]:
        """Google Benchmark's results, by name, for the benchmarks that match `pattern`."""
        command = [str(self.folder / "spmd_bench"), f"--benchmark_filter={pattern}"]
        variables = {**os.environ, "SPMD_BENCH_SEED": str(self.seed), **variables}
        output = subprocess.check_output([*command, "--benchmark_format=json"], env=variables)
        return {result["name"]: result for result in json.loads(output)["benchmarks"]}

    def command(self, *arguments: object, repeats: int = 3) -> float:
        """The least microseconds that the whole process takes, on the clock."""
        words = [str(self.folder / "spmd"), *map(str, arguments)]
        return clocked(
            lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL), repeats
        )


@dataclass(frozen=True)
class Row:
    """Microseconds by case. The table shows their geometric means, and the worst case's ratio."""

    job: str
    through: str
    input: str
    ours: Mapping[str, float]
    peer: str = ""
    theirs: Mapping[str, float] | None = None

    def cells(self) -> list[str]:
        ours = statistics.geometric_mean(self.ours.values())
        cells = [self.job, self.through, self.input, time_text(ours)]
        if self.theirs is None:
            return [*cells, "", "", ""]
        theirs = statistics.geometric_mean(self.theirs[case] for case in self.ours)
        least, worst = min((self.theirs[case] / time, case) for case, time in self.ours.items())
        closest = f"{ratio_text(least)}, {worst}" if len(self.ours) > 1 else ""
        return [*cells, f"{self.peer}: {time_text(theirs)}", ratio_text(theirs / ours), closest]


def time_text(microseconds: float) -> str:
    scale, unit = max((scale, unit) for scale, unit in UNITS if scale <= max(microseconds, 1))
    return f"{microseconds / scale:.3g} {unit}"


def ratio_text(ratio: float) -> str:
    return f"{ratio:.1f}x" if ratio < 10 else f"{ratio:,.0f}x"


def mesh_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def microseconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The median CPU time of `call`, so that other work on the machine never slows a peer."""
    times = []
    for _ in range(repeats):
        start = time.thread_time_ns()
        call()
        times.append((time.thread_time_ns() - start) / 1e3)
    return statistics.median(times)


def clocked(call: Callable[[], object], repeats: int = 3) -> float:
    """The least microseconds on the clock, which is fair to work that uses threads."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
    return min(times)


def mean_microseconds(calls: Sequence[Callable[[], Any]]) -> float:
    """The CPU time of one of `calls`, in the fastest round."""

    def run() -> None:
        for call in [*calls] * REPEATS:
            call()

    return min(microseconds(run, 1) for _ in range(ROUNDS)) / (len(calls) * REPEATS)


def device_mesh(shape: Sequence[int]) -> DeviceMesh:
    """A mesh on PyTorch's fake process group, which plans but never communicates."""
    if not dist.is_initialized():
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=MOST_DEVICES)
    return DeviceMesh("cpu", torch.arange(torch.Size(shape).numel()).reshape(shape))
