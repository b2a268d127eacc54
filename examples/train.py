"""Trains a small model on four processes: torchrun --nproc-per-node 4 examples/train.py"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import spmd

SPEC = {
    "mesh": "dp=2,tp=2",
    "shard": {
        "x": {"dims_mapping": ["dp", -1]},
        "up.weight": {"dims_mapping": ["tp", -1]},
        "up.bias": {"dims_mapping": ["tp"]},
        "down.weight": {"dims_mapping": [-1, "tp"]},
    },
}


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.up = torch.nn.Linear(32, 128)
        self.down = torch.nn.Linear(128, 32)

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return (self.down(self.up(x).relu()) - y).square().mean()


def main() -> list[float]:
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    torch.manual_seed(0)
    whole, x, y = Model(), torch.randn(16, 32), torch.randn(16, 32)
    plan = spmd.plan(whole, SPEC, args=(x, y), train=True)
    model = spmd.torch.parallelize(whole, plan, mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    losses = []
    for _ in range(5):
        loss = model(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    dist.init_process_group("gloo")
    losses = main()
    if dist.get_rank() == 0:
        print(losses)
    dist.destroy_process_group()
