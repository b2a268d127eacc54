"""Compares ops and exported models with PaddlePaddle and PyTorch. `./dev test-peers` runs this."""

import argparse
import collections
import concurrent.futures
import functools
import importlib
import multiprocessing
import pathlib
import random
import signal
import sys
import tempfile

import architectures
import aten
import exports
import layouts
import paddle
import values
from peer import CALLS
from product import Product


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev test-peers", description=__doc__)
    parser.add_argument("ops", nargs="*", help="ops, architectures or ATen groups; all by default")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rules", action="append", default=[], help="a file of rule specs to add")
    parser.add_argument("--cases", type=int, default=90, help="random calls for each op")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["values", "layouts", "exports"])
    parser.add_argument("--verbose", action="store_true", help="print each op's counts")
    return parser.parse_args()


def with_deadline(seconds, function, *arguments):
    signal.alarm(seconds)
    return function(*arguments)


def apart(seconds, function, *arguments):
    """Runs in a fork, which has the peers loaded. Returns None if they crash or hang it."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(with_deadline, seconds, function, *arguments).result()
        except concurrent.futures.BrokenExecutor:
            return None


def check_values(op, references):
    return values.check_op(op, CALLS[op["name"]], references)


def check(op, product, arguments):
    """Returns the counts of what was compared, and the op's failures."""
    if op["name"] not in CALLS:
        return {}, ["has a meaning, but no peer call in tests/peers/calls/"]
    references = product.references(op, arguments.cases, arguments.seed)
    seconds = 30 + arguments.cases
    results = []
    if arguments.only != "layouts":
        CALLS[op["name"]].framework()
        result = apart(seconds, check_values, op, references)
        results.append(result or ({}, ["the peer crashed or hung"]))
    if arguments.only != "values":
        dice = random.Random(arguments.seed)
        result = apart(seconds, layouts.check_op, op, references, product, dice)
        results.append(result or ({"ops whose rule in Paddle crashed": 1}, []))
    counts = sum((collections.Counter(counts) for counts, _ in results), collections.Counter())
    return counts, [failure for _, failures in results for failure in failures[:4]]


def check_export(name, product):
    """The same for an architecture, or a group of ATen ops, in both dialects."""
    table = architectures if name in architectures.ARCHITECTURES else aten
    module, batch, step = table.prepare(name)
    with tempfile.TemporaryDirectory() as folder:
        decompose = name not in architectures.NOT_DECOMPOSED
        paths = exports.export(module, batch, f"{folder}/{name}", decompose)
        failures = [
            f"{path.name}: {failure}"
            for path in paths
            for failure in exports.compare(path, step, product)[:8]
        ]
    tensors = len(paths) * (len(step.outputs) + len(step.gradients))
    return {"archives": len(paths), "tensors of archives": tensors}, failures


def chosen_checks(product, arguments):
    """Pairs of a name, and a function that returns its counts and failures."""
    exported = [*architectures.ARCHITECTURES, *aten.GROUPS]
    ops = [name for name in arguments.ops if name not in exported]
    if arguments.only != "exports" and (ops or not arguments.ops):
        for op in product.get("ops", *ops):
            if op["runnable"]:
                yield op["name"], functools.partial(check, op, product, arguments)
    for name in exported if arguments.only in (None, "exports") else []:
        if name in arguments.ops or not arguments.ops:
            yield name, functools.partial(check_export, name, product)


def main():
    arguments = parse_arguments()
    paddle.disable_signal_handler()  # it can deadlock after a crash
    for file in sorted((pathlib.Path(__file__).parent / "calls").glob("*.py")):
        importlib.import_module(f"calls.{file.stem}")
    totals = collections.Counter()
    for name, run in chosen_checks(Product(arguments.program, arguments.rules), arguments):
        try:
            counts, failures = run()
        except RuntimeError as error:
            counts, failures = {}, [str(error)]
        totals.update(counts, checked=1, failed=len(failures) > 0)
        if failures or arguments.verbose:
            print(f"{'FAIL' if failures else 'ok'} {name} {dict(counts)}")
            print("".join(f"  {failure}\n" for failure in failures), end="", flush=True)
    print(", ".join(f"{name}: {int(count)}" for name, count in totals.items()))
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
