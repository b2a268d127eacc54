"""Measures spmd and its peers in one run, and prints a table for each comparison."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import infer
import package
import reshard
import shardy
from harness import Table

# Each takes the path of spmd_bench.
COMPARISONS: dict[str, Callable[[Path], Table]] = {
    "infer": infer.compare,
    "catalogue": infer.spread,
    "reshard": reshard.compare,
    "completion": shardy.compare,
    "python-infer": package.compare_infer,
    "python-reshard": package.compare_reshard,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the built spmd_bench")
    parser.add_argument("--only", choices=COMPARISONS, help="run one comparison")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else COMPARISONS:
        print(COMPARISONS[name](arguments.program).markdown(), flush=True)


if __name__ == "__main__":
    main()
