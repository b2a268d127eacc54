import doctest
import json
from pathlib import Path

import pytest

import spmd
from spmd import Layout, Mesh

ROOT = Path(__file__).resolve().parents[2]
GRAPH, SPEC = (ROOT / "examples/transformer" / name for name in ("graph.json", "tp.json"))


@pytest.fixture(scope="module")
def plan():
    return spmd.plan(GRAPH, SPEC, train=True)


def test_a_plan_is_the_command_s(plan, command):
    words = ["plan", GRAPH, "--spec", SPEC, "--train"]
    answer = json.loads(command(*words, "--json").stdout)
    assert plan.to_dict() == answer
    assert command(*words).stdout.startswith(repr(plan))
    for key in "bytes", "peak_bytes", "seconds", "fallbacks":
        assert getattr(plan, key) == answer[key]
    for key in "collective", "phase", "bytes":
        assert [getattr(c, key) for c in plan.collectives] == [
            c[key] for c in answer["collectives"]
        ]
    assert plan.tensors["layers.1.mlp.up.grad"].dims_mapping == [[], [0]]


def test_a_plan_validates_here_and_from_its_file(plan, command, tmp_path):
    assert spmd.validate(plan).ok
    plan.save(tmp_path / "plan.json")
    assert command("validate", tmp_path / "plan.json").returncode == 0


def test_a_notebook_gets_the_report_in_a_frame(plan):
    frame = plan._repr_html_()
    assert frame.startswith("<iframe")
    assert frame.count("<") == 2
    assert "all_reduce" in frame


def test_a_spec_may_hold_meshes_and_layouts():
    mesh = Mesh("dp=2,tp=2", devices=[4, 5, 6, 7])
    tokens = Layout(mesh, "i64[4@dp,8]")
    plan = spmd.plan(GRAPH, {"mesh": mesh, "shard": {"tokens": tokens}, "sizes": {"seq": 8}})
    assert (plan.mesh, plan.tensors["tokens"]) == (mesh, tokens)
    assert spmd.plan(GRAPH, {"mesh": Mesh("2x2")}).bytes == 0


def test_a_search_fits_the_limit_and_gives_a_spec():
    spec = {"mesh": "x=4", "optimizer": "adamw"}
    limit = spmd.plan(GRAPH, spec, train=True).peak_bytes // 2
    found = spmd.plan(GRAPH, spec | {"memory_limit": limit}, train=True, auto=True)
    assert found.peak_bytes <= limit
    assert 0 < found.lower_bound_seconds <= found.seconds * (1 + 1e-9)
    assert spmd.plan(GRAPH, found.to_spec(), train=True).bytes == found.bytes


@pytest.mark.parametrize(
    ("words", "model", "spec", "options"),
    [
        ("absent.json", "absent.json", SPEC, {}),
        ("absent.json", GRAPH, "absent.json", {}),
        ('did you mean "shard"', GRAPH, {"mesh": "x=2", "shards": {}}, {}),
        ("tokenz", GRAPH, {"mesh": "x=2", "shard": {"tokenz": ["x", None]}}, {}),
        ("example inputs", GRAPH, SPEC, {"args": [1]}),
        ("limits a search", GRAPH, SPEC, {"time_limit": 1}),
    ],
)
def test_a_bad_request_is_an_error(words, model, spec, options):
    with pytest.raises(spmd.Error, match=words):
        spmd.plan(model, spec, **options)


def test_the_manual_s_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    results = doctest.testfile("docs/python.md", module_relative=False)
    assert results.attempted > 0 == results.failed
