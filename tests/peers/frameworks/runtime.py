"""Reshards and single ops, run on real tensors."""

import functools
import itertools
import json
import math
import subprocess
import sys

import torch
import torch.distributed as dist
from helpers import device_mesh, prepared, refused
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import spmd
from spmd import Layout, Mesh
from spmd.torch import _kernels, redistribute, shard
from spmd.torch._ops import LocalOp
from spmd.torch._schedule import Context

GRID = Mesh("x=2,y=2")


def replicated(layout):
    return Layout(layout.mesh, layout.shape, dtype=layout.dtype)


def integers(shape, seed, dtype=torch.float32):
    return torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def test_redistribute_as_dtensor_does():
    mesh = device_mesh(GRID)
    settled = [Replicate(), Shard(0), Shard(1)]
    count = 0
    for shape, reduce in ((7, 6), "sum"), ((1, 8), "max"), ((4, 4), "avg"):
        for before in itertools.product([*settled, Partial(reduce)], repeat=2):
            source = spmd.torch.from_placements(mesh, shape, before)
            term = sum(mesh.get_coordinate()[axis] << axis for axis in source.partial)
            held = shard(integers(shape, term), Layout(GRID, shape, source.dims_mapping))
            tensor = DTensor.from_local(
                held.contiguous(), mesh, before, shape=shape, stride=(shape[1], 1)
            )
            for after in itertools.product(settled, repeat=2):
                target = spmd.torch.from_placements(mesh, shape, after)
                theirs = tensor.redistribute(mesh, after).to_local()
                for portable in False, True:
                    result = redistribute(held, source, target, portable=portable)
                    assert torch.equal(result, theirs), (source, target)
                count += 1
    return f"{count} reshards"


def test_redistribute_between_meshes_and_packed_layouts():
    rank = dist.get_rank()
    places = [
        (GRID, "[12@y@x,5]"),
        (Mesh("x=2,y=2", devices=[3, 0, 2, 1]), "[12@blocks(8,4)@x,5@y]"),
        (Mesh("x=4"), "[12@x(pre=2,size=2),5]"),
        (Mesh("x=3", devices=[3, 1, 2]), "[12,5@x]"),
        (Mesh("x=2"), "[12@blocks(3)@x,5]"),
        (Mesh("x=2", devices=[2, 3]), "[12,5]"),
    ]
    dtypes = itertools.cycle(["float32", "bfloat16", "int16", "bool", "float64"])
    for (here, there), dtype in zip(itertools.product(places, repeat=2), dtypes, strict=False):
        source, target = (Layout(mesh, dtype + text) for mesh, text in (here, there))
        whole = integers(source.shape, 0, getattr(torch, dtype))
        held = shard(whole, source) if rank in source.mesh.devices else None
        result = redistribute(held, source, target)
        if rank in target.mesh.devices:
            assert torch.equal(result, shard(whole, target)), (source, target)
        else:
            assert result is None
    with refused("expected float32[2], not float32[4]"):
        redistribute(torch.zeros(4), Layout(GRID, "[4@x]"), Layout(GRID, "[4]"))


def test_redistribute_passes_gradients_back():
    source, target = Layout(GRID, "[5@x,4]+sum(y)"), Layout(GRID, "[5,4@x@y]")
    held = torch.zeros(source.local_shape(dist.get_rank()), requires_grad=True)
    weights = integers((5, 4), 0)
    (redistribute(held, source, target) * shard(weights, target)).sum().backward()
    assert torch.equal(held.grad, shard(weights, Layout(GRID, "[5@x,4]")))


def ask(*words, requests=()):
    text = "".join(json.dumps(request) + "\n" for request in requests)
    command = [sys.executable, "-m", "spmd", *words, "--json"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


@functools.cache
def sampled_calls():
    """Random requests for every op, each with its values on one device."""
    ops = [op["name"] for op in ask("ops") if op["runnable"] and op["name"] != "poisson"]
    with_kernels = _kernels.ANY_DTYPES | _kernels.ONE_FLOAT_DTYPE
    requests = ask("sample", *ops, "--cases", "15")
    requests += ask("sample", *with_kernels, "--cases", "45", "--seed", "1")
    requests = [request for request in requests if math.prod(request["mesh"]["shape"]) <= 4]
    return list(zip(requests, ask("reference", "-", requests=requests), strict=True))


def decide(request, attrs):
    mesh = Mesh(**request["mesh"])
    sides = {
        side: [tensor and Layout(mesh, **tensor) for tensor in request[side]]
        for side in ("inputs", "outputs", "output_grads")
        if side in request
    }
    attrs = {name: float(v) if v in ("inf", "-inf", "nan") else v for name, v in attrs.items()}
    return mesh, spmd.infer(request["op"], *sides.pop("inputs", []), mesh=mesh, **sides, **attrs)


def tensor_of(values):
    dtype = getattr(torch, values["dtype"])
    elements = [float(x) if dtype.is_floating_point else x for x in values["values"]]
    return torch.tensor(elements, dtype=dtype).reshape(values["shape"])


def check_call(decision, reference):
    sides = ["inputs", "output_grads"] if decision.output_grads else ["inputs"]
    arguments = [
        layout and redistribute(tensor_of(values), replicated(layout), layout)
        for side in sides
        for layout, values in zip(getattr(decision, side), reference[side], strict=True)
    ]
    side = "input_grads" if decision.output_grads else "outputs"
    layouts = getattr(decision, side)
    # Leaving all outputs but the first unwanted lets more kernels run.
    wanted = [bool(one) and (side == "input_grads" or one is layouts[0]) for one in layouts]
    halves = any("16" in one.dtype for one in [*decision.inputs, *decision.outputs] if one)
    for mask in dict.fromkeys([tuple(wanted), tuple(map(bool, layouts))]):
        op = LocalOp(decision, dist.get_rank(), mask)
        results = op(Context(torch.device("cpu")), *arguments)
        for layout, result, values in itertools.compress(
            zip(layouts, results, reference[side], strict=True), mask
        ):
            expected = tensor_of(values)
            largest = expected.double().nan_to_num(0, 0, 0).abs().max() if expected.numel() else 0
            slack = (0.05 if halves else 1e-4) * (1 + float(largest)) * expected.is_floating_point()
            got = redistribute(result, layout, replicated(layout))
            yield (
                torch.allclose(got, expected, rtol=0, atol=slack, equal_nan=True),
                bool(op._kernel),
            )


@prepared(sampled_calls)
def test_every_op_gives_the_library_s_values():
    failures, compared, by_kernels = [], 0, set()
    for request, reference in sampled_calls():
        mesh, decision = decide(request, reference["attrs"])
        known = all(-1 not in one.shape for one in decision.outputs if one)
        if known and dist.get_rank() in mesh.devices:
            try:
                verdicts = list(check_call(decision, reference))
            except Exception as error:
                raise AssertionError(json.dumps(request)) from error
            compared += len(verdicts)
            by_kernels.update(decision.op for _, kernel in verdicts if kernel)
            failures += [] if all(same for same, _ in verdicts) else [json.dumps(request)]
    assert not failures, "\n".join(failures)
    untried = (_kernels.ANY_DTYPES | _kernels.ONE_FLOAT_DTYPE).keys() - by_kernels
    assert dist.get_rank() > 0 or not untried, untried
    return f"{compared} tensors, {len(by_kernels)} kernels"
