"""Import, planning, search and validation of exported Llamas, of known and of drawn sizes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import spmd
from harness import Bench, Row, clocked, mesh_text, microseconds

BATCH, HEAD, VOCABULARY = 8, 128, 128256
SCHEME = Path(__file__).parents[2] / "examples/llama/fsdp_tp.json"


@dataclass(frozen=True)
class Llama:
    name: str
    layers: int
    heads: int
    intermediate: int
    length: int = 4096
    searched_mesh: tuple[int, ...] = (8, 8)

    def export(self, path: Path) -> None:
        config = LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=self.heads * HEAD,
            intermediate_size=self.intermediate,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            num_key_value_heads=8,
        )
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            ids = torch.zeros(BATCH, self.length, dtype=torch.int64)
        inputs = {"input_ids": ids, "labels": ids.clone(), "use_cache": False, "return_dict": False}
        torch.export.save(torch.export.export(model, (), inputs), path)


def rows_of(bench: Bench, llama: Llama) -> Iterator[Row]:
    model, written, open_spec = (bench.scratch / name for name in ("m.pt2", "a.json", "b.json"))
    llama.export(model)
    written.write_text(SCHEME.read_text().replace("dp=2,tp=4", "dp=8,tp=8"))
    mesh = mesh_text(llama.searched_mesh)
    open_spec.write_text(json.dumps({"mesh": mesh, "optimizer": "adamw", "memory_limit": "80GB"}))

    loading = {"": microseconds(partial(torch.export.load, model), repeats=1)}
    listing = {"": bench.command("plan", model)}
    yield Row("import", "command", llama.name, listing, "torch.export.load", loading)

    def planned(spec: Path, auto: bool = False) -> Any:
        return spmd.plan(model, spec, train=True, auto=auto)

    jobs: list[tuple[str, str, list[object], Callable[[], object]]] = [
        ("import and plan", "8x8", [written], lambda: planned(written)),
        ("and validate", "8x8", [written, "--validate"], lambda: spmd.validate(planned(written))),
        ("import and search", mesh, [open_spec, "--auto"], lambda: planned(open_spec, auto=True)),
    ]
    for job, on, arguments, call in jobs:
        command = bench.command("plan", model, "--train", "--json", "--spec", *arguments)
        yield Row(job, "command", f"{llama.name}, {on}", {"": command})
        yield Row(job, "Python", f"{llama.name}, {on}", {"": clocked(call)})


def compare(bench: Bench) -> Iterator[Row]:
    draw = bench.draw()
    layers, heads = draw.randint(2, 8), 8 * draw.randint(1, 3)
    drawn = Llama(
        f"{layers} layers of {heads * HEAD}",
        layers,
        heads,
        512 * draw.randint(4, 16),
        512 * draw.randint(1, 8),
    )
    yield from rows_of(bench, drawn)
    yield from rows_of(bench, Llama("Llama-3-8B", 32, 32, 14336))
    yield from rows_of(bench, Llama("Llama-3.1-405B", 126, 128, 53248, searched_mesh=(8, 8, 8)))
    for name, result in bench.library("Search/").items():
        model, mesh, limit = name.removeprefix("Search/").split("_")
        given = f"{model}, {mesh}, {limit}; {result['over_bound'] - 1:.2%} over the bound"
        yield Row("search", "C++", given, {"": 1e3 * result["cpu_time"]})
