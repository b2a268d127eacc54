"""Elementwise ops, activations and random ops."""

import paddle
from calls.basics import data_type
from paddle import _C_ops
from peer import paddle_call, paddle_op, require

UNARY = """
    abs acos acosh asin asinh assign atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp
    expm1 floor hardswish lgamma log log10 log1p log2 logical_not logsigmoid reciprocal relu6 rsqrt
    sigmoid sign sin sinh softsign sqrt square tan tanh tanh_shrink trunc
"""
for name in UNARY.split():
    paddle_op(name)

paddle_op("celu", "alpha")
paddle_op("clip", "min", "max")
paddle_op("div_scale", "scale")
paddle_op("elu", "alpha")
paddle_op("fill", "value")
paddle_op("gelu", "approximate")
paddle_op("hardshrink", "threshold")
paddle_op("hardsigmoid", "slope", "offset")
paddle_op("hardtanh", "t_min", "t_max")
paddle_op("logit", "eps")
paddle_op("round", "decimals")
paddle_op("softplus", "beta", "threshold")
paddle_op("softshrink", "threshold")
paddle_op("stanh", "scale_a", "scale_b")
paddle_op("thresholded_relu", "threshold", "value")


def binary_op(name):
    @paddle_call(name)
    def call(x, y, axis):
        require(x.dtype == y.dtype, "Paddle promotes only some pairs")
        places = abs(x.ndim - y.ndim) + 1
        ones = [1] * (places - 1 - axis % places)
        if x.ndim < y.ndim:
            x = x.reshape(x.shape + ones)
        else:
            y = y.reshape(y.shape + ones)
        return (paddle.atan2 if name == "atan2" else getattr(_C_ops, name))(x, y)


BINARY = """
    add atan2 bitwise_and bitwise_or bitwise_xor divide elementwise_pow equal floor_divide fmax fmin
    greater_equal greater_than heaviside less_equal less_than logical_and logical_or logical_xor
    maximum minimum multiply not_equal remainder subtract trunc_divide
"""
for name in BINARY.split():
    binary_op(name)


@paddle_call("pow")
def power(x, y):
    require(y >= 0 or x.is_floating_point(), "Paddle's kernel never ends")
    return _C_ops.pow(x, y)


@paddle_call("mish")
def mish(x, **attrs):
    require(attrs["lambda"] >= 20, "Paddle's gradient ignores the threshold")
    return _C_ops.mish(x, attrs["lambda"])


@paddle_call("selu")
def selu(x, scale, alpha):
    require(scale > 0 and alpha >= 0, "Paddle's gradient takes the sign of x from the output")
    return _C_ops.selu(x, scale, alpha)


@paddle_call("add_n")
def add_n(*inputs):
    require(len({x.dtype for x in inputs}) == 1, "Paddle needs one dtype")
    return _C_ops.add_n(list(inputs))


@paddle_call("where")
def where(condition, x, y):
    require(x.dtype == y.dtype, "Paddle needs one dtype")
    return paddle.where(condition.astype("bool"), x, y)


@paddle_call("full_like")
def full_like(x, value, dtype):
    return _C_ops.full_like(x, value, data_type(dtype) or x.dtype, x.place)


@paddle_call("empty_like", values=False)
def empty_like(x, dtype):
    return paddle.empty_like(x, dtype)


paddle_op("bernoulli", values=False)
paddle_op("poisson", values=False)


def dropout_of(x, p, is_test, mode):
    require(is_test or p in (0, 1), "the generators differ")
    mode = mode.replace("downgrade", "downscale")
    flat = paddle.nn.functional.dropout(x.reshape([1, -1]), p, training=not is_test, mode=mode)
    return flat.reshape(x.shape)


@paddle_call("dropout")
def dropout(x, seed_tensor=None, *, p, is_test, mode):
    return dropout_of(x, p, is_test, mode), None


@paddle_call("fused_dropout_add")
def fused_dropout_add(x, y, seed_tensor=None, *, p, is_test, mode):
    return dropout_of(x, p, is_test, mode) + y
