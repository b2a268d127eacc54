"""PyTorch's kernels for the common ops of the catalogue. Any other op runs as its primitives.

A kernel takes the local inputs, then those attributes that it names, which may include `shapes`:
those of the local outputs. Its results are given those shapes and the op's dtypes afterwards. It
returns None for an output that it does not compute, or for a call that it does not cover.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Kernel = Callable[..., Any]


def _slice(x: Tensor, axes: list[int], starts: list[int], ends: list[int]) -> Tensor:
    index = [slice(None)] * x.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    return x[tuple(index)]


def _embedding(x: Tensor, weight: Tensor, padding_idx: int) -> Tensor | None:
    return F.embedding(x, weight) if padding_idx == -1 and x.element_size() >= 4 else None


def _split(x: Tensor, axis: int, shapes: list[tuple[int, ...]]) -> Sequence[Tensor]:
    return list(x.split([shape[axis] for shape in shapes], axis))


def _scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Any = None, **attrs: Any
) -> Tensor | None:
    causal, grouped = attrs["is_causal"], q.shape[1] != k.shape[1]
    if attrs["dropout_p"] > 0:
        return None  # PyTorch's masks do not go by global position
    if mask is not None and (causal or mask.ndim != 4 or mask.shape[1] not in (1, q.shape[1])):
        return None
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=causal, scale=attrs["scale"] or None, enable_gqa=grouped
    )


def _cross_entropy(x: Tensor, target: Tensor, weight: Any = None, **attrs: Any) -> Tensor | None:
    if weight is not None:
        return None
    mean, target = attrs["reduction"] == "mean", target.long()
    options = {name: attrs[name] for name in ("ignore_index", "label_smoothing")}
    loss = F.cross_entropy(x, target, reduction="none", **options)
    if attrs["reduction"] == "none":
        return loss
    count = (target != attrs["ignore_index"]).sum().clamp(min=1) if mean else 1
    return loss.sum(dtype=torch.promote_types(x.dtype, torch.float32)) / count


def _same(x: Tensor) -> Tensor:
    return x


ANY_DTYPES: dict[str, Kernel] = {
    **dict.fromkeys(["assign", "cast", "flatten", "reshape", "squeeze", "unsqueeze"], _same),
    "concat": lambda *x, axis: torch.cat(x, axis),
    "cross_entropy_loss": _cross_entropy,
    "embedding": _embedding,
    "expand": lambda x, shapes: x.expand(shapes[0]),
    "scaled_dot_product_attention": _scaled_dot_product_attention,
    "slice": _slice,
    "split": _split,
    "split_with_num": _split,
    "stack": lambda *x, axis: torch.stack(x, axis),
    "transpose": lambda x, perm: x.permute(perm),
    "unbind": lambda x, axis: x.unbind(axis),
    "where": lambda condition, x, y: torch.where(condition.bool(), x, y),
}


def _binary(function: Kernel) -> Kernel:
    return lambda x, y, axis: function(x, y) if axis == -1 else None


def _reduction(function: Kernel) -> Kernel:
    def kernel(x: Tensor, axis: list[int], reduce_all: bool) -> Tensor:
        return function(x, tuple(range(x.ndim) if reduce_all or not axis else axis))

    return kernel


def _scale(x: Tensor, scale: float, bias: float, bias_after_scale: bool) -> Tensor:
    if bias == 0:
        return x * scale
    return x * scale + bias if bias_after_scale else (x + bias) * scale


def _turned(x: Tensor, transpose: bool) -> Tensor:
    return x.mT if transpose and x.ndim > 1 else x


def _matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    return _turned(x, transpose_x) @ _turned(y, transpose_y)


def _linear(x: Tensor, weight: Tensor, bias: Any = None, *, transpose_weight: bool) -> Any:
    if weight.ndim != 2 or (bias is not None and bias.ndim != 1):
        return None
    return F.linear(x, _turned(weight, not transpose_weight), bias)


def _layer_norm(
    x: Tensor, scale: Any = None, bias: Any = None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    shape = x.shape[begin_norm_axis:]
    affine = (None if factor is None else factor.reshape(shape) for factor in (scale, bias))
    return F.layer_norm(x, shape, *affine, epsilon)


def _rms_norm(x: Tensor, scale: Any = None, *, normalized_shape: list[int], epsilon: float) -> Any:
    return F.rms_norm(x, x.shape[-max(len(normalized_shape), 1) :], scale, epsilon)


def _flash_attn(q: Tensor, k: Tensor, v: Tensor, *rest: Any, **attrs: Any) -> Tensor | None:
    if attrs["causal"] and q.shape[1] != k.shape[1]:
        return None  # PyTorch lines up the first query with the first key, not the last
    options = {"is_causal": attrs["causal"], "dropout_p": attrs["dropout"] * (not attrs["is_test"])}
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    out = _scaled_dot_product_attention(q, k, v, *rest[1:], scale=0, **options)
    return None if out is None else out.transpose(1, 2)


def _conv2d(x: Tensor, filter: Tensor, **attrs: Any) -> Tensor | None:
    steps = [attrs["strides"] or [1], attrs["paddings"] or [0], attrs["dilations"] or [1]]
    plain = (attrs["data_format"], attrs["padding_algorithm"]) == ("NCHW", "EXPLICIT")
    if not plain or any(len(step) > 2 for step in steps):
        return None
    return F.conv2d(x, filter, None, *steps, attrs["groups"])


# For calls whose inputs all have the dtype of the first output.
ONE_FLOAT_DTYPE: dict[str, Kernel] = {
    **{
        name: getattr(torch, name)
        for name in [
            "cos",
            "erf",
            "exp",
            "log",
            "reciprocal",
            "relu",
            "rsqrt",
            "sigmoid",
            "sin",
            "sqrt",
            "square",
            "tanh",
        ]
    },
    **{name: _binary(getattr(torch, name)) for name in ("add", "divide", "multiply", "subtract")},
    "addmm": lambda c, x, y, beta, alpha: torch.addmm(c, x, y, beta=beta, alpha=alpha),
    "bmm": _matmul,
    "conv2d": _conv2d,
    "flash_attn": _flash_attn,
    "gelu": lambda x, approximate: F.gelu(x, approximate="tanh" if approximate else "none"),
    "layer_norm": _layer_norm,
    "linear_v2": _linear,
    "log_softmax": lambda x, axis: x.log_softmax(axis),
    "matmul": _matmul,
    "mean": _reduction(torch.mean),
    "pow": lambda x, y: x**y,
    "rms_norm": _rms_norm,
    "scale": _scale,
    "silu": F.silu,
    "softmax": lambda x, axis: x.softmax(axis),
    "sum": _reduction(torch.sum),
}


def _matmul_gradients(
    grad: Tensor, x: Tensor, y: Tensor, wanted: Sequence[bool], **attrs: Any
) -> list[Any] | None:
    if x.ndim < 2 or y.ndim < 2:
        return None
    turn_x, turn_y = attrs.get("transpose_x", False), attrs.get("transpose_y", False)
    x, y = _turned(x, turn_x), _turned(y, turn_y)
    grads: list[Any] = [None, None]
    if wanted[0]:
        grads[0] = _turned((grad @ y.mT).sum_to_size(x.shape), turn_x)
    if wanted[1]:
        if y.ndim == 2:  # one product over the whole batch
            x, grad = x.flatten(0, -2), grad.flatten(0, -2)
        grads[1] = _turned((x.mT @ grad).sum_to_size(y.shape), turn_y)
    return grads


def _linear_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Any = None, **attrs: Any
) -> list[Any] | None:
    wanted = attrs["wanted"]
    grads = _matmul_gradients(grad, x, weight, wanted, transpose_y=attrs["transpose_weight"])
    return grads and [*grads, None if bias is None else grad.sum_to_size(bias.shape)]


def _addmm_gradients(grad: Tensor, c: Tensor, x: Tensor, y: Tensor, **attrs: Any) -> Any:
    if (attrs["beta"], attrs["alpha"]) != (1, 1):
        return None
    return [grad.sum_to_size(c.shape), *(_matmul_gradients(grad, x, y, attrs["wanted"][1:]) or ())]


# For the ops that cost too much to run again under autograd. These take the output's gradient
# first, and `wanted` says which inputs need one.
GRADIENTS: dict[str, Any] = {
    "addmm": _addmm_gradients,
    "linear_v2": _linear_gradients,
    **dict.fromkeys(["bmm", "matmul"], _matmul_gradients),
}
