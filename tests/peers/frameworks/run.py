"""Tries the Python package with PyTorch, JAX and PaddlePaddle. `./dev test-peers` runs this.

Each test function runs on four processes at once, which are forked after the slow imports.
"""

import argparse
import datetime
import logging
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import time

import conversions
import runtime
import torch.distributed as dist
import training

RANKS = 4


def run_rank(rank, store, tests):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    logging.disable(logging.WARNING)  # DTensor remarks on its own slow paths
    timeout = datetime.timedelta(minutes=10)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    for test in tests:
        start = time.monotonic()
        note = test()
        dist.barrier()
        if rank == 0:
            print(f"ok {test.__name__} ({time.monotonic() - start:.0f} s) {note or ''}", flush=True)
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(prog="./dev test-peers --frameworks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run the tests whose names hold one of these")
    words = parser.parse_args().words or [""]
    tests = [
        test
        for module in (conversions, runtime, training)
        for name, test in vars(module).items()
        if name.startswith("test_") and any(word in name for word in words)
    ]
    if not tests:
        parser.error("no test has such a name")
    for test in tests:
        getattr(test, "prepare", list)()
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fork.Process(target=run_rank, args=(rank, f"{folder}/store", tests), daemon=True)
            for rank in range(RANKS)
        ]
        for rank in ranks:
            rank.start()
        while running := [rank.sentinel for rank in ranks if rank.exitcode is None]:
            multiprocessing.connection.wait(running)
            if any(rank.exitcode for rank in ranks):
                break
    return int(any(rank.exitcode != 0 for rank in ranks))


if __name__ == "__main__":
    sys.exit(main())
