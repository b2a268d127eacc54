"""Rule inference from Python, against DTensor and Paddle in the same process."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from paddle.distributed import ProcessMesh
from paddle.distributed.auto_parallel.static.dist_attribute import DistTensorSpec, TensorDistAttr
from paddle.framework import core

import infer
import spmd
from harness import Bench, Row, mean_microseconds, mesh_text

QUERIES = 50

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


def paired_calls(
    name: str, mesh: spmd.Mesh, draw: random.Random
) -> list[tuple[Callable[[], Any], Callable[[], Any]]]:
    """Ours and Paddle's, on the same random layouts; those that Paddle refuses are left out."""
    op, shapes, attrs, their_attrs = CALLS[name]
    dtypes = [
        "int64" if (op, slot) == ("embedding", 0) else "float32" for slot in range(len(shapes))
    ]
    rule, their_mesh = core.get_phi_spmd_rule(op), spmd.paddle.to_process_mesh(mesh)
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


def timed(calls: Mapping[str, Sequence[Callable[[], Any]]]) -> infer.Times:
    return {name: mean_microseconds(some) for name, some in calls.items()}


def compare(bench: Bench) -> Iterator[Row]:
    for shape in infer.MESHES:
        our_calls, their_calls = {}, {}
        for name in CALLS:
            pairs = paired_calls(name, spmd.Mesh(shape), bench.draw())
            our_calls[name], their_calls[name] = zip(*pairs, strict=True)
        ours, paddle, hits = infer.fastest(
            partial(timed, our_calls),
            partial(timed, their_calls),
            partial(infer.hit_times, shape, bench.seed),
        )
        uncached = infer.uncached_times(shape, bench.seed)
        for peer, theirs in (
            ("Paddle", paddle),
            ("DTensor", uncached),
            ("DTensor's cache hit", hits),
        ):
            yield Row("infer", "Python", mesh_text(shape), ours, peer, theirs)
