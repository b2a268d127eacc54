"""The Python package against DTensor and Paddle, each called from Python in one process."""

from __future__ import annotations

import json
import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from paddle.distributed import ProcessMesh
from paddle.distributed.auto_parallel.static.dist_attribute import DistTensorSpec, TensorDistAttr
from paddle.framework import core

import infer
import reshard
import spmd
from harness import Table, device_mesh, microseconds

QUERIES = 50
REPEATS = 10
ROUNDS = 5

ACTIVATIONS = infer.ACTIVATIONS
# The calls of infer.py, as the catalogue has them: the op, its inputs' shapes, our attributes, and
# those that Paddle's rule takes by position.
CALLS: dict[str, tuple[str, list[tuple[int, ...]], dict[str, Any], list[Any]]] = {
    "mm": ("matmul", [(64, 32), (32, 128)], {}, [False, False]),
    "bmm": ("matmul", [(32, 64, 32), (32, 32, 128)], {}, [False, False]),
    "add": ("add", [ACTIVATIONS] * 2, {}, []),
    "softmax": ("softmax", [ACTIVATIONS], {"axis": -1}, [-1]),
    "split": ("split_with_num", [ACTIVATIONS], {"num": 2, "axis": 2}, [2, 2]),
    "view": ("reshape", [ACTIVATIONS], {"shape": [2048, 128]}, [[2048, 128]]),
    "layer_norm": ("layer_norm", [ACTIVATIONS, (128,), (128,)], {"begin_norm_axis": 2}, [1e-5, 2]),
    "embedding": ("embedding", [(32, 64), (1024, 128)], {}, [-1, False]),
    "sum": ("sum", [ACTIVATIONS], {"axis": [1]}, [[1], False]),
    "cat": ("concat", [ACTIVATIONS] * 2, {"axis": 2}, [2]),
}


def draw_layout(
    mesh: spmd.Mesh, shape: Sequence[int], dtype: str, draw: random.Random
) -> spmd.Layout:
    """A dimension gets one axis at most, since that is all that every rule of Paddle's reads."""
    dims, pending = [-1] * len(shape), []
    for axis in range(len(mesh.shape)):
        choice = draw.randrange(len(shape) + 2)
        if choice < len(shape):
            dims[choice] = axis
        elif choice == len(shape) and dtype == "float32":
            pending.append(axis)
    return spmd.Layout(mesh, shape, dims, dtype=dtype, partial=pending)


def paddle_spec(layout: spmd.Layout, mesh: ProcessMesh) -> DistTensorSpec:
    attr = TensorDistAttr()
    attr.process_mesh = mesh
    attr.dims_mapping = [cuts[0] if cuts else -1 for cuts in layout.dims_mapping]
    attr._set_partial_dims(layout.partial)
    return DistTensorSpec(list(layout.shape), attr)


def paired_calls(name: str, mesh: spmd.Mesh) -> list[tuple[Callable[[], Any], Callable[[], Any]]]:
    """Ours and Paddle's, on the same random layouts; those that Paddle refuses are left out."""
    op, shapes, attrs, their_attrs = CALLS[name]
    dtypes = [
        "int64" if (op, slot) == ("embedding", 0) else "float32" for slot in range(len(shapes))
    ]
    rule, their_mesh = core.get_phi_spmd_rule(op), spmd.paddle.to_process_mesh(mesh)
    draw = random.Random(1)
    pairs: list[tuple[Callable[[], Any], Callable[[], Any]]] = []
    for _ in range(100 * QUERIES):
        layouts = [draw_layout(mesh, *type, draw) for type in zip(shapes, dtypes, strict=True)]
        specs = [paddle_spec(layout, their_mesh) for layout in layouts]
        theirs = partial(rule.infer_forward, *([specs] if op == "concat" else specs), *their_attrs)
        try:
            theirs()
        except (NotImplementedError, RuntimeError, ValueError):
            continue
        pairs.append((partial(spmd.infer, op, *layouts, **attrs), theirs))
        if len(pairs) == QUERIES:
            break
    return pairs


def mean_microseconds(calls: Sequence[Callable[[], Any]]) -> float:
    def run() -> None:
        for call in [*calls] * REPEATS:
            call()

    return min(microseconds(run, 1) for _ in range(ROUNDS)) / (len(calls) * REPEATS)


def with_outputs(call: Callable[[], spmd.Decision]) -> Callable[[], Any]:
    return lambda: call().outputs


def compare_infer(_: Path) -> Table:
    def row(name: str, mesh: str, times: Sequence[float]) -> list[str]:
        dtensor, paddle, ours, read = times
        figures = [f"{dtensor:,.0f}", f"{paddle:.1f}", f"{ours:.2f}", f"{read:.2f}"]
        return [name, mesh, *figures, f"{dtensor / ours:,.0f}x", f"{paddle / ours:.1f}x"]

    rows, all_times = [], []
    for name in CALLS:
        for shape in infer.MESHES:
            ours, theirs = zip(*paired_calls(name, spmd.Mesh(shape)), strict=True)
            times = [infer.time_dtensor(name, device_mesh(shape))[0] / 1e3]
            times += map(mean_microseconds, [theirs, ours, [with_outputs(call) for call in ours]])
            all_times.append(times)
            rows.append(row(name, "x".join(map(str, shape)), times))
    means = [statistics.geometric_mean(column) for column in zip(*all_times, strict=True)]
    columns = ["op", "mesh", "DTensor", "Paddle", "spmd", "spmd, reading .outputs"]
    columns += ["DTensor / spmd", "Paddle / spmd"]
    title = "Rule inference from Python, uncached, in microseconds"
    return Table(title, columns, [*rows, row("geomean", "", means)])


def time_reshard(request: dict[str, Any]) -> float:
    mesh = spmd.Mesh(**request["mesh"])
    ends = (spmd.Layout(mesh, request["shape"], **request[end]) for end in ("from", "to"))
    return mean_microseconds([partial(spmd.reshard, *ends)])


def compare_reshard(_: Path) -> Table:
    requests = [json.loads(line) for line in reshard.REQUESTS.read_text().splitlines()]
    rows = []
    for rank in reshard.MESH_RANKS:
        chosen = [request for request in requests if len(request["mesh"]["shape"]) == rank]
        shape = chosen[0]["mesh"]["shape"]
        theirs = [reshard.time_search(device_mesh(shape), request) for request in chosen]
        ours = [time_reshard(request) for request in chosen]
        for case, share in ("median", len(chosen) // 2), ("worst", -1):
            slow, fast = sorted(theirs)[share], sorted(ours)[share]
            rows.append([str(shape), case, f"{slow:,.0f}", f"{fast:.2f} ({slow / fast:,.0f}x)"])
    columns = ["mesh", "request", "DTensor's search", "spmd"]
    return Table("Reshard planning from Python, uncached, in microseconds", columns, rows)
