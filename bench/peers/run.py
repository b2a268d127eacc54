"""Measures spmd and its peers in one run, and prints one table."""

from __future__ import annotations

import argparse
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import infer
import models
import package
import reshard
import shardy
from harness import Bench, Row

COMPARISONS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "infer": infer.compare,
    "python-infer": package.compare,
    "reshard": reshard.compare,
    "completion": shardy.compare,
    "models": models.compare,
}
COLUMNS = ["Job", "Through", "Input", "spmd", "Peer", "Faster by", "In the closest case"]


def print_cells(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where spmd and spmd_bench are")
    parser.add_argument("--only", choices=COMPARISONS, help="run one comparison")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(1_000_000), help="fresh by default"
    )
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}\n")
    print_cells(COLUMNS)
    print_cells(["---"] * len(COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.folder, Path(scratch), arguments.seed)
        for name in [arguments.only] if arguments.only else COMPARISONS:
            for row in COMPARISONS[name](bench):
                print_cells(row.cells())


if __name__ == "__main__":
    main()
