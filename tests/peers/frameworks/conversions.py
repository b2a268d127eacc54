"""Each device's shard under a converted layout is the framework's own."""

import importlib
import itertools
import os

import numpy as np
import torch
import torch.distributed as dist
from helpers import device_mesh, prepared, refused
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import spmd
from spmd import Layout, Mesh

GRID = Mesh("x=2,y=2")
LINE = Mesh("x=4")


def whole(layout):
    return np.arange(np.prod(layout.shape), dtype="float32").reshape(layout.shape)


def ours(layout, device):
    return spmd.torch.shard(torch.tensor(whole(layout)), layout, device).numpy()


def check_dtensor(layout, placements):
    tensor = distribute_tensor(
        torch.tensor(whole(layout)), device_mesh(layout.mesh), placements, src_data_rank=None
    )
    assert np.array_equal(tensor.to_local(), ours(layout, dist.get_rank())), (layout, placements)
    assert spmd.torch.layout_of(tensor) == layout, (layout, placements)


def test_layouts_from_dtensor():
    choices = [Replicate(), Shard(0), Shard(-1)]
    choices += [_StridedShard(0, split_factor=factor) for factor in (2, 3, 4)]
    count = 0
    for mesh, size in itertools.product((GRID, LINE), (192, 24, 7, 1)):
        for placements in itertools.product(choices, repeat=len(mesh.shape)):
            try:
                layout = spmd.torch.from_placements(mesh, [size, 5], placements)
            except spmd.Error:
                # Only two cuts of one dimension may fail, where their factors do not nest.
                assert [p.dim for p in placements] == [0, 0]
                assert size < 192 or choices[4] in placements
                continue
            check_dtensor(layout, placements)
            count += 1
    return f"{count} layouts"


def test_layouts_to_dtensor():
    texts = ["[7@x@y,3]", "[5@y,3@x]", "[8@y@x]", "[7@blocks(2)@y]", "[24@y@blocks(3)@x]"]
    texts += ["[24@blocks(3)@x@y]", "[24@x@blocks(3)@y]", "[48@blocks(2)@y@blocks(3)@x]"]
    for mesh, text in itertools.product((GRID, Mesh("x=2,y=2", devices=[0, 2, 1, 3])), texts):
        layout = Layout(mesh, text)
        check_dtensor(layout, spmd.torch.to_placements(layout))
    pending = Layout(GRID, "[4@y]+prod(x)")
    assert spmd.torch.to_placements(pending) == [Partial("product"), Shard(0)]
    assert spmd.torch.from_placements(GRID, [4], [Partial("product"), Shard(0)]) == pending
    for mesh, text in (GRID, "[7@y@x]"), (GRID, "[6@blocks(2,4)@x]"), (LINE, "[8@x(pre=2,size=2)]"):
        with refused("DTensor cannot express"):
            spmd.torch.to_placements(Layout(mesh, text))
    with refused("one kind"):
        spmd.torch.from_placements(GRID, [4], [Partial("max"), Partial()])


def test_layouts_of_jax():
    if dist.get_rank() > 0:  # one process has all of JAX's devices
        return
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    meshes = GRID, Mesh("x=2,y=2", devices=[3, 1, 0, 2])
    layouts = [Layout(m, t) for m in meshes for t in ("[8@y@x,3]", "[4@y,6@x]", "[3,4@x]", "[]")]
    for layout in [*layouts, Layout(Mesh("2x2"), "[4@1]")]:
        array = jax.device_put(whole(layout), spmd.jax.to_sharding(layout))
        for shard in array.addressable_shards:
            assert np.array_equal(shard.data, ours(layout, shard.device.id)), layout
        assert spmd.jax.layout_of(array) == layout
    pending = Layout(GRID, "[4@y,2]+sum(x)")
    spec = spmd.jax.to_sharding(pending).spec
    assert spec == jax.P("y", None, unreduced={"x"})
    assert spmd.jax.from_partition_spec(GRID, [4, 2], spec) == pending
    for text in "[6@x@y]", "[8@blocks(2)@x]", "[4]+max(x)":
        with refused("JAX cannot express"):
            spmd.jax.to_partition_spec(Layout(GRID, text))
    with refused("unevenly"):
        spmd.jax.from_partition_spec(GRID, [6, 2], jax.P(("x", "y")))


@prepared(lambda: importlib.import_module("paddle").disable_signal_handler())
def test_layouts_of_paddle():
    import paddle

    os.environ.update(PADDLE_TRAINER_ID=str(dist.get_rank()), PADDLE_TRAINERS_NUM="4")
    texts = ["[7@y,4@x]", "[8@x@y]", "[8@y@x,3]", "[12@blocks(3)@y,2@x]"]
    layouts = [Layout(GRID, text) for text in texts] + [Layout(LINE, "[10@x]")]
    for layout in layouts:
        mesh = spmd.paddle.to_process_mesh(layout.mesh)
        placements = spmd.paddle.to_placements(layout)
        tensor = paddle.distributed.shard_tensor(whole(layout), mesh, placements)
        assert np.array_equal(tensor._local_value(), ours(layout, dist.get_rank())), layout
        assert spmd.paddle.layout_of(tensor) == layout, layout
    pending = Layout(GRID, "[4@y]+max(x)")
    assert spmd.paddle.from_placements(GRID, [4], spmd.paddle.to_placements(pending)) == pending
    for mesh, text in (LINE, "[5@x]"), (GRID, "[6@blocks(2,4)@x]"), (GRID, "[7@x@y]"):
        with refused("Paddle cannot express"):
            spmd.paddle.to_placements(Layout(mesh, text))
