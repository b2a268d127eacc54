"""Completion against Shardy's propagation, on the training step of bench/llama.h."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax._src.interpreters import mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec
from jaxlib.mlir import ir, passmanager

from harness import Bench, Row, microseconds

Weights = Mapping[str, jax.Array]

BATCH, SEQUENCE, HIDDEN, INTERMEDIATE, VOCABULARY = 8, 4096, 4096, 14336, 128256
HEADS, KV_HEADS, HEAD = 32, 8, 128
MESH = AbstractMesh((8, 8), ("dp", "tp"))
ROWS, COLUMNS = ("tp", None), (None, "tp")
LAYER = {
    "attention_norm": ((HIDDEN,), ()),
    "q": ((HIDDEN, HIDDEN), ROWS),
    "k": ((KV_HEADS * HEAD, HIDDEN), ROWS),
    "v": ((KV_HEADS * HEAD, HIDDEN), ROWS),
    "o": ((HIDDEN, HIDDEN), COLUMNS),
    "mlp_norm": ((HIDDEN,), ()),
    "gate": ((INTERMEDIATE, HIDDEN), ROWS),
    "up": ((INTERMEDIATE, HIDDEN), ROWS),
    "down": ((HIDDEN, INTERMEDIATE), COLUMNS),
}
ENDS = {
    "embedding": ((VOCABULARY, HIDDEN), ROWS),
    "norm": ((HIDDEN,), ()),
    "head": ((VOCABULARY, HIDDEN), ROWS),
}


def norm(x: jax.Array, weight: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    inverse = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-5)
    return weight * (wide * inverse).astype(x.dtype)


def attention(x: jax.Array, weights: Weights, cos: jax.Array, sin: jax.Array) -> jax.Array:
    def rotate(y: jax.Array) -> jax.Array:
        return y * cos + jnp.concatenate([-y[..., HEAD // 2 :], y[..., : HEAD // 2]], -1) * sin

    q, k, v = ((x @ weights[name].T).reshape(BATCH, SEQUENCE, -1, HEAD) for name in "qkv")
    k, v = (jnp.repeat(y, HEADS // KV_HEADS, 2) for y in (rotate(k), v))
    mixed = jax.nn.dot_product_attention(rotate(q), k, v, is_causal=True)
    return mixed.reshape(x.shape) @ weights["o"].T


def loss(model: list[Weights], ids: jax.Array, labels: jax.Array, *tables: jax.Array) -> jax.Array:
    ends, *layers = model
    x = ends["embedding"][ids]
    for weights in layers:
        x += attention(norm(x, weights["attention_norm"]), weights, *tables)
        y = norm(x, weights["mlp_norm"])
        x += (jax.nn.silu(y @ weights["gate"].T) * (y @ weights["up"].T)) @ weights["down"].T
    logits = (norm(x, ends["norm"]) @ ends["head"].T).astype(jnp.float32)
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def adamw(weight: jax.Array, grad: jax.Array, first: jax.Array, second: jax.Array) -> Any:
    first, second = 0.9 * first + 0.1 * grad, 0.999 * second + 0.001 * grad * grad
    change = 1e-3 * (first / (jnp.sqrt(second) + 1e-8) + 0.01 * weight)
    return (weight - change).astype(weight.dtype), first, second


def step(model: list[Weights], first: list[Weights], second: list[Weights], *inputs: Any) -> Any:
    value, grads = jax.value_and_grad(loss)(model, *inputs)
    return value, jax.tree.map(adamw, model, grads, first, second)


def lowered(layers: int) -> str:
    def tensor(shape: tuple[int, ...], axes: tuple[str | None, ...], dtype: Any) -> Any:
        return jax.ShapeDtypeStruct(
            shape, dtype, sharding=NamedSharding(MESH, PartitionSpec(*axes))
        )

    def model(dtype: Any) -> list[Weights]:
        parts = [ENDS] + [LAYER] * layers
        return [{name: tensor(*spec, dtype) for name, spec in part.items()} for part in parts]

    tokens = tensor((BATCH, SEQUENCE), ("dp",), jnp.int32)
    table = tensor((1, SEQUENCE, 1, HEAD), (), jnp.bfloat16)
    state = model(jnp.float32)
    traced = jax.jit(step).trace(model(jnp.bfloat16), state, state, tokens, tokens, table, table)
    return str(traced.lower(lowering_platforms=("cpu",)).as_text())


def propagation_microseconds(text: str) -> float:
    """Of that pass alone, without the verifier. It needs the module imported."""

    def run(module: ir.Module, pipeline: str) -> float:
        manager = passmanager.PassManager.parse(f"builtin.module({pipeline})")
        manager.enable_verifier(False)
        return microseconds(lambda: manager.run(module.operation), repeats=1)

    times = []
    with mlir.make_ir_context():
        for _ in range(5):
            module = ir.Module.parse(text)
            run(module, "sdy-import-pipeline")
            times.append(run(module, "sdy-user-priority-propagate"))
    return statistics.median(times)


def compare(bench: Bench) -> Iterator[Row]:
    for layers in 2, 32:
        name = f"CompleteAndPartition/layers:{layers}"
        ours = {"": 1e3 * bench.library(f"{name}$")[name]["cpu_time"]}
        theirs = {"": propagation_microseconds(lowered(layers))}
        given = f"Llama-3-8B's step, {layers} layers, 8x8"
        yield Row("complete", "C++", given, ours, "Shardy's propagation", theirs)
