"""Layouts to and from DTensor's, and plans carried out over torch.distributed.

A device's id is its global rank.
"""

from spmd.torch._module import ParallelModule, parallelize
from spmd.torch._placements import (
    from_device_mesh,
    from_placements,
    layout_of,
    to_device_mesh,
    to_placements,
)
from spmd.torch._redistribute import redistribute, shard

__all__ = [
    "ParallelModule",
    "from_device_mesh",
    "from_placements",
    "layout_of",
    "parallelize",
    "redistribute",
    "shard",
    "to_device_mesh",
    "to_placements",
]
