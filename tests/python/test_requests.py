import json
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import spmd
from spmd import Layout, Mesh

ROOT = Path(__file__).resolve().parents[2]
MESH = Mesh("dp=2,tp=4")


def on(text, mesh=MESH):
    return Layout(mesh, text)


def error_of(function, *args, **kwargs):
    with pytest.raises(spmd.Error) as raised:
        function(*args, **kwargs)
    return raised.value


def test_a_framework_s_dtype_and_a_size_with_a_unit_are_taken():
    half = Layout(MESH, [8], ["tp"], dtype=np.float16)
    assert half == on("f16[8@tp]")
    assert spmd.infer("cast", on("f32[8@tp]"), dtype=np.dtype("float16")).outputs[0] == half
    for limit in "1 KiB", 1e3:
        assert spmd.reshard(half, on("f16[8]"), memory_limit=limit, network="NVLink").bytes == 12
    assert "16 bytes" in str(error_of(spmd.reshard, half, on("f16[8]"), memory_limit="0.01kB"))


def test_importing_loads_no_framework():
    code = "import spmd, sys; print({'numpy', 'torch', 'jax', 'paddle'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_stub_is_that_of_the_module(tmp_path):
    stub = tmp_path / "_core.pyi"
    subprocess.run([sys.executable, "-m", "nanobind.stubgen", "-qPm", "spmd._core", "-o", stub])
    assert stub.read_text() == (ROOT / "python/spmd/_core.pyi").read_text(), "run ./dev docs"


@pytest.mark.parametrize(
    "value",
    [
        Mesh([]),
        Mesh("2x2", devices=[7, 5, 3, 1]),
        on("bf16[6@blocks(2,4)@tp,?]+max(dp)"),
        on("i8[8@tp(pre=2,size=2)]"),
    ],
)
def test_values_survive_repr_and_pickle(value):
    for copy in eval(repr(value)), pickle.loads(pickle.dumps(value)):
        assert copy == value
        assert hash(copy) == hash(value)
    assert value != "text"


def test_a_layout_is_spelled_in_text_or_in_members():
    layout = Layout(MESH, np.array([6, 4]), [[{"blocks": 2}, "tp"], None], partial=["dp"])
    assert layout == on("f32[6@blocks(2)@tp,4]+sum(dp)")
    assert layout != on("f32[6@blocks(2)@tp,4]+sum(dp)", Mesh("dp=2,tp=4", devices=range(1, 9)))
    assert (layout.shape, layout.dtype, layout.reduce) == ((6, 4), "float32", "sum")
    assert (layout.dims_mapping, layout.partial) == ([[{"blocks": 2}, 1], []], [0])
    assert layout.even == [False, True]
    assert Layout(MESH, [2], dtype=np.dtype("int16")).dtype == "int16"


def test_shards_go_by_device_id():
    layout = on("[5@x,4@blocks(2)@y]", Mesh("x=2,y=2", devices=[9, 8, 7, 6]))
    assert layout.region(7) == [[(3, 5)], [(0, 1), (2, 3)]]
    assert layout.local_shape(8) == (3, 2)
    assert "no device 0" in str(error_of(layout.region, 0))
    assert error_of(on("[?@dp]").local_shape, 0).path == "shape"


def test_a_notebook_gets_a_drawing():
    html = on("[8@dp]+sum(tp)")._repr_html_()
    assert html.startswith("<pre>f32[8@dp]+sum(tp) on dp=2,tp=4\n")
    assert "4 + 5 + 6 + 7" in html
    assert "-&gt;" in spmd.reshard(on("[8@dp]"), on("[8]"))._repr_html_()


def test_infer_goes_in_each_direction():
    forward = spmd.infer("matmul", on("[64@dp,32]"), "[48,32@tp]", transpose_y=True)
    assert forward.inputs == [on("[64@dp,32@tp]"), on("[48,32@tp]")]
    assert forward.outputs == [on("[64@dp,48]+sum(tp)")]
    backward = spmd.infer("swiglu", "[8,32]", outputs=["[8,16@tp]"], mesh=MESH)
    assert backward.inputs[0] == on("[8,32@blocks(2)@tp]")
    grad = spmd.infer("add", on("[8@dp,4]"), on("[4]"), output_grads=[on("[8@dp,4]")])
    assert grad.input_grads == [on("[8@dp,4]"), on("[4]+sum(dp)")]


def test_infer_takes_aten_names():
    decision = spmd.infer("aten.linear", on("[64@dp,32]"), on("[48@tp,32]"))
    assert (decision.op, decision.outputs) == ("linear_v2", [on("[64@dp,48@tp]")])


def test_infer_takes_absent_operands_and_numpy_attributes():
    decision = spmd.infer("layer_norm", on("[4,2,8@tp]"), None, begin_norm_axis=np.int64(2))
    assert (decision.cooperative, decision.inputs[1]) == (True, None)
    assert decision.bytes > 0
    assert spmd.infer("sum", on("[4,8]"), axis=(np.int32(0),)).outputs[0].shape == (8,)


def test_answers_and_errors_read_as_on_the_command_line(command):
    words = ["matmul", "[64@tp,32]", "[32,48@tp]"]
    assert (
        str(spmd.infer(*words, mesh=MESH)) == command("infer", *words, "--mesh", str(MESH)).stdout
    )
    for words in ["matmull", "[4,4]", "[4,4]"], ["matmul", "[4,4]", "[5,4]"]:
        printed = command("infer", *words, "--mesh", str(MESH), "--json")
        error = error_of(spmd.infer, *words, mesh=MESH)
        assert json.loads(printed.stdout)["error"] == {"message": str(error), "path": error.path}
        assert printed.returncode == 2


@pytest.mark.parametrize(
    ("path", "inputs", "keywords"),
    [
        ("inputs[0]", ["[4]"], {}),
        ("inputs[1]", [on("[4]"), 3], {}),
        ("inputs[1]", [on("[4]"), on("[4]", Mesh("8"))], {}),
        ("mesh", [], {}),
        ("outputs", [on("[4]"), on("[4]")], {"outputs": on("[4]")}),
        ("attrs.axis", [on("[4]"), on("[4]")], {"axis": {}}),
        ("attrs.axes", [on("[4]"), on("[4]")], {"axes": 1}),
    ],
)
def test_a_bad_call_names_its_place(path, inputs, keywords):
    assert error_of(spmd.infer, "add", *inputs, **keywords).path == path


def test_reshard_gives_its_steps():
    plan = spmd.reshard(on("[1024@dp,512]+sum(tp)"), on("[1024@dp,512@tp]"))
    [step] = plan.steps
    assert (plan.transition, step.collective, step.axes) == ("p_to_s", "reduce_scatter", "tp")
    assert (step.to, plan.bytes) == (plan.target, 3 * 512 * 128 * 4)
    slow = {"other": {"latency": 1, "bandwidth": 1e9}}
    assert spmd.reshard(plan.source, plan.target, network=slow).seconds > 1 > plan.seconds
    assert error_of(spmd.reshard, plan.source, on("[4]")).path == "target"
    assert error_of(spmd.reshard, plan.source, plan.target, memory_limit=1).path == "memory_limit"


def test_reshard_crosses_meshes():
    there = Mesh("pp=3", devices=[8, 9, 10])
    plan = spmd.reshard(on("[12@tp]"), on("[12@pp]", there))
    assert plan.steps[-1].to.mesh == there
    assert spmd.validate(plan)


def test_validate_accepts_an_answer_and_refutes_a_wrong_claim():
    decision = spmd.infer("relu", on("[8]+sum(tp)"))
    assert spmd.validate(decision).ok
    verdict = spmd.validate(decision, claim=[on("[8]+sum(tp)")])
    assert not verdict
    assert verdict.max_error > 0
    assert "MISMATCH" in repr(verdict)
    assert error_of(spmd.validate, decision, backend="tpu").path == "backend"


def write_rule(folder, **changes):
    op = json.loads((ROOT / "examples/my_ops.json").read_text())["ops"]["row_dot"] | changes
    path = folder / "rules.json"
    ops = {"row_dot": {key: value for key, value in op.items() if value is not None}}
    path.write_text(json.dumps({"version": 1, "ops": ops}))
    return spmd.Rules([path])


def test_a_decision_keeps_its_rules_alive(tmp_path):
    decision = spmd.infer("row_dot", on("[8@dp,4@tp]"), on("[8,4]"), rules=write_rule(tmp_path))
    assert decision.outputs == [on("[8@dp]+sum(tp)")]
    assert spmd.validate(decision)
    assert "row_dot" not in spmd.Rules().ops
    assert "absent.json" in str(error_of(spmd.Rules, [tmp_path / "absent.json"]))


def test_check_finds_a_wrong_rule(tmp_path):
    assert spmd.check("row_dot", rules=write_rule(tmp_path), cases=5).ok
    wrong = write_rule(tmp_path, factors={"k": "max"}, passes=None)
    assert "WRONG" in repr(spmd.check("row_dot", rules=wrong, cases=5))


def test_check_takes_a_function_for_a_meaning(tmp_path):
    rules = write_rule(tmp_path, meaning=None)
    assert error_of(spmd.check, "row_dot", rules=rules).path == "meaning"
    right = spmd.check("row_dot", rules=rules, meaning=lambda x, y: (x * y).sum(-1))
    assert right.ok
    assert right.strategies > 0
    assert right.cases > 20
    assert (
        "outputs[0]"
        in spmd.check("row_dot", rules=rules, meaning=lambda x, y: (x * y).mean(-1)).wrong
    )
    assert "shape" in spmd.check("row_dot", rules=rules, meaning=lambda x, y: x * y).wrong


def test_a_function_gets_the_attributes_of_its_shard():
    assert spmd.check("split_with_num", meaning=lambda x, num, axis: np.split(x, num, axis))

    def reshape(x, shape):
        return x.reshape([size or x.shape[dim] for dim, size in enumerate(shape)])

    assert spmd.check("reshape", meaning=reshape, cases=0)


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_what_a_function_raises_comes_through(kind):
    def meaning(x):
        raise kind

    with pytest.raises(kind):
        spmd.check("relu", meaning=meaning)


@pytest.mark.parametrize(
    "endless",
    [
        lambda: spmd.check("matmul", cases=10**12),
        lambda: spmd.validate(spmd.infer("relu", on("[64@dp]")), draws=2**30),
    ],
)
def test_a_long_call_lets_other_threads_run_and_can_be_interrupted(endless):
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGALRM])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        endless()
    signal.signal(signal.SIGALRM, previous)
