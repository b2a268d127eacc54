"""Reshard planning against DTensor's search, on random requests."""

from __future__ import annotations

import json
import random
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Partial, Placement, Replicate, Shard, _redistribute
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta

import spmd
from harness import (
    MOST_DEVICES,
    Bench,
    Row,
    device_mesh,
    mean_microseconds,
    mesh_text,
    microseconds,
)

MESHES = [(8,), (2, 4), (2, 2, 2), (2, 2, 2, 4), (8, 16, 8, 16, 8)]
REQUESTS = 30  # on each mesh
BATCH_REPEATS = 200


def draw_request(mesh: tuple[int, ...], draw: random.Random) -> dict[str, Any]:
    """Between two different layouts that cut evenly. Only the first may be partial."""
    devices = torch.Size(mesh).numel()
    rank = draw.randint(2, 3) if devices <= MOST_DEVICES else 2  # to stay within 2^54 elements
    shape = [devices * draw.randint(1, 8) for _ in range(rank)]

    def layout(may_be_partial: bool) -> dict[str, Any]:
        places: list[list[int]] = [[] for _ in range(len(shape) + 2)]
        for axis in draw.sample(range(len(mesh)), len(mesh)):
            draw.choice(places).append(axis)
        return {"dims_mapping": places[:-2], "partial": sorted(places[-1]) * may_be_partial}

    ends = {"from": layout(True), "to": layout(False)}
    while ends["from"] == ends["to"]:
        ends["to"] = layout(False)
    return {"mesh": {"shape": list(mesh)}, "shape": shape, **ends}


def spec_of(mesh: DeviceMesh, shape: list[int], layout: dict[str, Any]) -> DTensorSpec:
    placements: list[Placement] = [Replicate()] * mesh.ndim
    for axis in layout.get("partial", []):
        placements[axis] = Partial()
    order = []
    for dim, axes in enumerate(layout["dims_mapping"]):
        for axis in axes:
            placements[axis] = Shard(dim)
        if axes:
            order.append(ShardOrderEntry(dim, tuple(axes)))
    tensor = torch.empty(shape, device="meta")
    meta = TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)
    return DTensorSpec(mesh, tuple(placements), meta, shard_order=tuple(order))


def time_search(mesh: DeviceMesh, request: dict[str, Any]) -> float:
    source, target = (spec_of(mesh, request["shape"], request[end]) for end in ("from", "to"))

    def search() -> None:
        _redistribute.clear_redistribute_planner_cache()
        _redistribute._gen_transform_infos_non_cached(source, target, True)

    return microseconds(search)


def time_package(request: dict[str, Any]) -> float:
    mesh = spmd.Mesh(**request["mesh"])
    ends = (spmd.Layout(mesh, request["shape"], **request[end]) for end in ("from", "to"))
    return mean_microseconds([partial(spmd.reshard, *ends)])


def spread(times: list[float]) -> dict[str, float]:
    return {"median": statistics.median_high(times), "slowest": max(times)}


def compare(bench: Bench) -> Iterator[Row]:
    draw, path = bench.draw(), bench.scratch / "reshards.jsonl"
    for shape in MESHES:
        requests = [draw_request(shape, draw) for _ in range(REQUESTS)]
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        path.write_text(lines)
        name = f"PlanReshards/any_steps/rank:{len(shape)}"
        library = bench.library(name, SPMD_BENCH_RESHARDS=str(path))[name]
        ours = {
            "C++": {"median": library["median_us"], "slowest": library["worst_us"]},
            "Python": spread([time_package(request) for request in requests]),
        }
        theirs, means = None, None
        if torch.Size(shape).numel() <= MOST_DEVICES:
            times = [time_search(device_mesh(shape), request) for request in requests]
            theirs, means = spread(times), {"mean": statistics.mean(times)}
        for through, figures in ours.items():
            given = f"{mesh_text(shape)}, median and slowest"
            yield Row("reshard", through, given, figures, "DTensor's search", theirs)
        path.write_text(lines * BATCH_REPEATS)
        each = bench.command("reshard", path, "--json") / (REQUESTS * BATCH_REPEATS)
        given = f"{mesh_text(shape)}, mean line of a batch"
        yield Row("reshard", "command", given, {"mean": each}, "DTensor's search", means)
