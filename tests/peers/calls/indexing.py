"""Shapes, slices, indexing, scans, sorts and einsum."""

import numpy as np
import torch
from paddle import _C_ops, base, einsum
from peer import paddle_call, paddle_op, require, torch_call

paddle_op("squeeze", "axis")
paddle_op("flatten", "start_axis", "stop_axis")
paddle_op("tile", "repeat_times")
paddle_op("expand", "shape")
paddle_op("unbind", "axis")
paddle_op("roll", "shifts", "axis")
paddle_op("triu", "diagonal")
paddle_op("tril", "diagonal")
paddle_op("one_hot", "num_classes")
paddle_op("gather_nd")


@paddle_call("stack")
def stack(*x, axis):
    return _C_ops.stack(list(x), axis)


@paddle_call("slice")
def slice_(x, axes, starts, ends, decrease_axis):
    require(set(decrease_axis) <= set(axes), "Paddle drops only sliced dimensions")
    require(min(decrease_axis, default=0) >= 0, "Paddle's kernel does not check this")
    axes = [axis % x.ndim for axis in axes]
    return _C_ops.slice(x, axes, starts, ends, [1] * len(axes), decrease_axis)


@paddle_call("strided_slice")
def strided_slice(x, axes, starts, ends, strides, decrease_axis):
    require(not decrease_axis, "only Paddle's older op drops dimensions")
    return _C_ops.strided_slice(x, [axis % x.ndim for axis in axes], starts, ends, strides)


@torch_call("view_slice")
def view_slice(x, begin_idx, end_idx):
    return x[begin_idx[0] : end_idx[0]]


@paddle_call("pad")
def pad(x, paddings, pad_value):
    require(min(paddings, default=0) >= 0, "Paddle does not crop")
    return _C_ops.pad(x, paddings, pad_value)


@paddle_call("tril_triu")
def tril_triu(x, diagonal, lower):
    return (_C_ops.tril if lower else _C_ops.triu)(x, diagonal)


@paddle_call("c_embedding")
def c_embedding(weight, x, start_index):
    """Paddle's own kernel corrupts the heap on these inputs, so its embedding stands in."""
    row = x - start_index
    held = ((row >= 0) & (row < weight.shape[0])).astype(x.dtype)
    return _C_ops.embedding(row * held, weight, -1, False) * held.unsqueeze(-1).astype(weight.dtype)


@paddle_call("gather")
def gather(x, index, axis):
    """Paddle's gradient is wrong for a scalar index along a later axis; a vector stands in."""
    out = _C_ops.gather(x, index.flatten(), axis)
    return out if index.ndim else out.squeeze(axis)


def require_distinct(places):
    """Paddle gives an overwritten value a gradient too, and leaves the winner open."""
    require(len(np.unique(places)) == np.size(places), "two writes name one place")


@paddle_call("take_along_axis")
def take_along_axis(x, index, axis):
    others = [dim for dim in range(x.ndim) if dim != axis % x.ndim]
    shape = [max(x.shape[dim], index.shape[dim]) if dim in others else -1 for dim in range(x.ndim)]
    return _C_ops.take_along_axis(x.expand(shape), index, axis % x.ndim)


@torch_call("put_along_axis")
def put_along_axis(x, index, values, axis, reduce, include_self):
    index = index.long() % x.shape[axis]
    values = values.expand(index.shape)
    if reduce == "assign":
        counts = torch.zeros(x.shape).scatter_add(axis, index, torch.ones(index.shape))
        require(counts.max() <= 1, "PyTorch gives an overwritten value a gradient too")
        return x.scatter(axis, index, values)
    require(reduce != "mean" or x.is_floating_point(), "PyTorch rounds an integer mean down")
    if reduce in ("amax", "amin"):
        # Equal extremes share the gradient in another way; see the op's note.
        same = x.gather(axis, index) == values
        require(not same.any(), "a value equals the element that it meets")
    fold = {"add": "sum", "mul": "prod", "multiply": "prod"}.get(reduce, reduce)
    return x.scatter_reduce(axis, index, values, fold, include_self=include_self)


@paddle_call("scatter")
def scatter(x, index, values, overwrite):
    if overwrite:
        require_distinct(index.numpy() % x.shape[0])
    return _C_ops.scatter(x, index, values, overwrite)


@paddle_call("scatter_nd_add")
def scatter_nd_add(x, index, values):
    shape = index.shape[:-1] + x.shape[index.shape[-1] :]
    return _C_ops.scatter_nd_add(x, index, values.expand(shape))


def along(axes, indices):
    """As ATen lists them, with None for a dimension that has no index."""
    by_axis = dict(zip(axes or range(len(indices)), indices, strict=True))
    return [by_axis.get(axis) for axis in range(max(by_axis) + 1)]


@torch_call("index")
def index(x, *indices, axes):
    return torch.ops.aten.index(x, along(axes, indices))


@torch_call("index_put")
def index_put(x, *rest, accumulate, axes):
    *indices, values = rest
    if not accumulate:
        require_distinct(index(torch.arange(x.numel()).view(x.shape), *indices, axes=axes).numpy())
    return torch.ops.aten.index_put(x, along(axes, indices), values, accumulate)


@paddle_call("cumsum")
def cumsum(x, axis, flatten, exclusive, reverse):
    require(x.size > 1 or not exclusive, "Paddle copies a lone element")
    return _C_ops.cumsum(x, axis, flatten, exclusive, reverse)


def running(op):
    def call(x, axis, dtype):
        require(x.ndim > 0 and (x.stop_gradient or dtype == "int64"), "Paddle's gradient can crash")
        return op(x, axis % x.ndim, base.framework.convert_np_dtype_to_dtype_(dtype))

    return call


paddle_call("cummax")(running(_C_ops.cummax))
paddle_call("cummin")(running(_C_ops.cummin))


@paddle_call("argsort")
def argsort(x, axis, descending):
    return _C_ops.argsort(x, axis, descending, True)


@torch_call("topk")
def topk(x, k, axis, largest):
    """Both peers leave the order of equal elements open, so a stable sort stands in."""
    ordered = x.sort(dim=axis, descending=largest, stable=True)
    return [part.narrow(axis, 0, k) if x.ndim else part for part in ordered]


@paddle_call("einsum")
def einsum_(*x, equation):
    return einsum(equation, *(one for one in x if one is not None))
