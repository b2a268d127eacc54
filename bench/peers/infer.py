"""Rule inference against DTensor, with and without its cache, on the calls of infer_bench.cc."""

from __future__ import annotations

import contextlib
import random
import statistics
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from harness import ROUNDS, Bench, Row, device_mesh, mesh_text, microseconds

MESHES = [(8,), (2, 4), (2, 2, 2), (2, 2, 2, 4)]
QUERIES = 3  # of each op on each mesh; an uncached one can take DTensor a second
HITS = 3000

Times = dict[str, float]  # microseconds, by op

aten = torch.ops.aten
ACTIVATIONS = (32, 64, 128)
# In the arguments, a tuple is the shape of a float32 tensor.
CALLS: dict[str, tuple[Any, list[Any]]] = {
    "mm": (aten.mm.default, [(64, 32), (32, 128)]),
    "bmm": (aten.bmm.default, [(32, 64, 32), (32, 32, 128)]),
    "add": (aten.add.Tensor, [ACTIVATIONS, ACTIVATIONS]),
    "softmax": (aten._softmax.default, [ACTIVATIONS, -1, False]),
    "split": (aten.split.Tensor, [ACTIVATIONS, 64, 2]),
    "view": (aten.view.default, [ACTIVATIONS, [2048, 128]]),
    "layer_norm": (aten.native_layer_norm.default, [ACTIVATIONS, [128], (128,), (128,), 1e-5]),
    "embedding": (aten.embedding.default, [(1024, 128), torch.empty(32, 64, dtype=torch.int64)]),
    "sum": (aten.sum.dim_IntList, [ACTIVATIONS, [1]]),
    "cat": (aten.cat.default, [[ACTIVATIONS, ACTIVATIONS], 2]),
}


def distributed(argument: Any, mesh: DeviceMesh, draw: random.Random) -> Any:
    """`argument`, with each tensor in it given a random layout."""
    if isinstance(argument, list):
        return [distributed(item, mesh, draw) for item in argument]
    if isinstance(argument, tuple):
        argument = torch.empty(argument)
    if not isinstance(argument, torch.Tensor):
        return argument
    choices: list[Placement] = [Replicate(), *map(Shard, range(argument.ndim))]
    if argument.is_floating_point():
        choices.append(Partial())
    placements = tuple(draw.choice(choices) for _ in range(mesh.ndim))
    meta = TensorMeta(argument.shape, argument.stride(), argument.dtype)
    return DTensor(argument, DTensorSpec(mesh, placements, meta), requires_grad=False)


@cache
def time_dtensor(name: str, shape: tuple[int, ...], seed: int) -> tuple[float, Callable[[], float]]:
    """The microseconds of an uncached query, and what times a hit in the cache."""
    dispatcher = DTensor._op_dispatcher
    propagator = dispatcher.sharding_propagator
    op, arguments = CALLS[name]
    mesh, draw = device_mesh(shape), random.Random(seed)
    schemas, uncached = [], []
    for _ in range(100 * QUERIES):
        drawn = tuple(distributed(arguments, mesh, draw))
        schema = dispatcher.unwrap_to_op_info(op, drawn, {}).schema
        with contextlib.suppress(RuntimeError):  # DTensor refuses some layouts
            propagator.propagate_op_sharding(schema)
            query = partial(propagator.propagate_op_sharding_non_cached, schema)
            uncached.append(microseconds(query, repeats=1))
            schemas.append(schema)
        if len(schemas) == QUERIES:
            break
    hits = schemas * (HITS // QUERIES)
    cached = propagator.propagate_op_sharding
    return statistics.median(
        uncached
    ), lambda: microseconds(lambda: list(map(cached, hits))) / len(hits)


def uncached_times(shape: tuple[int, ...], seed: int) -> Times:
    return {name: time_dtensor(name, shape, seed)[0] for name in CALLS}


def hit_times(shape: tuple[int, ...], seed: int) -> Times:
    return {name: time_dtensor(name, shape, seed)[1]() for name in CALLS}


def our_times(bench: Bench, kind: str, mesh: str) -> Times:
    """For the ops that have queries of this kind."""
    results = bench.library(f"infer/{kind}/({'|'.join(CALLS)})/{mesh}/")
    return {name.split("/")[2]: result["cpu_time"] / 1e3 for name, result in results.items()}


def fastest(*sides: Callable[[], Times]) -> list[Times]:
    """The sides take turns, so that a slow spell of the host falls on all of them."""
    rounds = [[side() for side in sides] for _ in range(ROUNDS)]
    return [
        {name: min(times[name] for times in side) for name in side[0]}
        for side in zip(*rounds, strict=True)
    ]


def compare(bench: Bench) -> Iterator[Row]:
    for shape in MESHES:
        mesh = mesh_text(shape)
        uncached = uncached_times(shape, bench.seed)
        agree, hits, conflict = fastest(
            partial(our_times, bench, "agree", mesh),
            partial(hit_times, shape, bench.seed),
            partial(our_times, bench, "conflict", mesh),
        )
        yield Row("infer", "C++", f"{mesh}, no conflict", agree, "DTensor's cache hit", hits)
        yield Row("infer", "C++", f"{mesh}, conflict", conflict, "DTensor", uncached)

    requests = bench.scratch / "queries.jsonl"
    sample = [str(bench.folder / "spmd"), "sample", "--cases", "400", "--seed", str(bench.seed)]
    requests.write_bytes(subprocess.check_output(sample))
    each = bench.command("infer", requests, "--json") / len(requests.read_bytes().splitlines())
    yield Row("infer", "command", "a line of a batch of all ops", {"": each})
    one = bench.command(
        "infer", "matmul", "f32[64@0,32]", "f32[32,48@1]", "--mesh", "2x4", repeats=20
    )
    yield Row("infer", "command", "one query", {"": one})
