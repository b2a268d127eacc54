"""Models that are parallelised train as they do in one process."""

import copy
import functools
import runpy
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import transformers
from helpers import device_mesh, prepared, refused
from torch import nn

import spmd
from spmd import Mesh
from spmd.torch import _collectives, parallelize, shard

MESH = Mesh("dp=2,tp=2")
STEPS = 5
ROWS, COLUMNS = {"dims_mapping": ["tp", -1]}, {"dims_mapping": [-1, "tp"]}
BATCH = {"dims_mapping": ["dp", -1]}


class LanguageModel(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, labels):
        return self.model(input_ids=input_ids, labels=labels, use_cache=False).loss


def train(model, batches, clip):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4)
    figures = []
    for batch in batches:
        loss = model(*batch)
        loss.backward()
        figures.append([loss.item(), clip().item()])
        optimizer.step()
        optimizer.zero_grad()
    return torch.tensor(figures)


class Subject:
    """A model, its export, and how it trains in one process."""

    def __init__(self, model, batches):
        self.model, self.batches = model, batches
        self.program = torch.export.export(model, batches[0])

    @functools.cached_property
    def alone(self):
        """The figures and the last state. Each rank finds them: no fork may follow autograd."""
        model = copy.deepcopy(self.model)
        figures = train(
            model, self.batches, lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        )
        return figures, dict(model.state_dict())

    def check(self, plan):
        """Holds the losses, the gradients' norms and the last weights against one process."""
        model = self.model if dist.get_rank() == 0 else copy.deepcopy(self.model)
        for parameter in model.parameters() if dist.get_rank() else ():
            parameter.data.zero_()  # only the first rank's weights count
        parallel = parallelize(model, plan, device_mesh(plan.mesh))
        figures = train(parallel, self.batches, lambda: parallel.clip_grad_norm_(0.5))
        torch.testing.assert_close(figures, self.alone[0], rtol=1e-4, atol=1e-5)
        state = parallel.full_state_dict()
        if dist.get_rank() == 0:
            torch.testing.assert_close(state, self.alone[1], rtol=0, atol=2e-4)
        held, whole = (sum(map(torch.numel, one.parameters())) for one in (parallel, self.model))
        return held / whole, (figures - self.alone[0])[:, 0].abs().max().item()


def language_subject(kind, config):
    torch.manual_seed(0)
    batches = [torch.randint(config.vocab_size, (2, 4, 12)).unbind() for _ in range(STEPS)]
    for _, labels in batches:
        labels[0, 3:] = -100  # so the loss is not the mean of the shards' means
    return Subject(
        LanguageModel(kind(config)), [tuple(x.clone() for x in batch) for batch in batches]
    )


@functools.cache
def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 80, "vocab_size": 101}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=2, **sizes, **heads)
    return language_subject(transformers.LlamaForCausalLM, config)


@functools.cache
def gpt2():
    no_dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
    sizes = {"n_embd": 32, "n_head": 4, "n_positions": 16, "vocab_size": 101}
    config = transformers.GPT2Config(
        n_layer=2, bos_token_id=0, eos_token_id=0, **sizes, **no_dropout
    )
    return language_subject(transformers.GPT2LMHeadModel, config)


def check_spec(subject, shard, most_held):
    spec = {"mesh": MESH, "shard": {"input_ids": BATCH, "labels": BATCH} | shard}
    held, error = subject.check(spmd.plan(subject.program, spec, train=True))
    assert held <= most_held, held
    return f"holds {held:.0%}, losses within {error:.0e}"


def check_search(subject):
    spec = {"mesh": MESH, "optimizer": "adamw"}
    # Less than the weights, their gradients and their two moments, so that they must be cut.
    spec["memory_limit"] = 3 * sum(one.nbytes for one in subject.model.parameters())
    plan = spmd.plan(subject.program, spec, train=True, auto=True)
    assert plan.peak_bytes <= spec["memory_limit"]
    held, error = subject.check(plan)
    assert held < 1, held
    return f"holds {held:.0%}, losses within {error:.0e}"


@prepared(llama)
def test_llama_with_tensor_parallelism():
    rows = ["*.[qkv]_proj", "*.gate_proj", "*.up_proj", "*.embed_tokens", "*.lm_head"]
    shard = {f"{name}.weight": ROWS for name in rows}
    return check_spec(
        llama(), shard | {"*.o_proj.weight": COLUMNS, "*.down_proj.weight": COLUMNS}, 0.51
    )


@prepared(llama)
def test_llama_fully_sharded():
    return check_spec(llama(), {"*_proj.weight": {"dims_mapping": [["dp", "tp"], -1]}}, 0.5)


@prepared(llama)
def test_llama_with_gradients_laid_out_otherwise():
    shard = {"*_proj.weight.grad": BATCH, "*.up_proj.weight": ROWS}
    return check_spec(llama(), shard | {"*.up_proj.weight.grad": {"dims_mapping": [-1, "dp"]}}, 1)


@prepared(gpt2)
def test_gpt2_with_tensor_parallelism():
    packed = [{"blocks": 3}, "tp"]
    shard = {
        "*.c_attn.weight": {"dims_mapping": [-1, packed]},
        "*.c_attn.bias": {"dims_mapping": [packed]},
        "*.c_fc.weight": COLUMNS,
        "*.c_fc.bias": {"dims_mapping": ["tp"]},
        "*.c_proj.weight": ROWS,
        "*.wte.weight": ROWS,
    }
    return check_spec(gpt2(), shard, 0.53)


@prepared(llama)
def test_llama_by_search():
    return check_search(llama())


@prepared(gpt2)
def test_gpt2_by_search():
    return check_search(gpt2())


@prepared(llama)
def test_a_step_runs_the_plan_s_collectives_and_no_others():
    shard = {"input_ids": BATCH, "*.lm_head.weight": ROWS, "*.down_proj.weight": COLUMNS}
    plan = spmd.plan(llama().program, {"mesh": MESH, "shard": shard}, train=True)
    parallel = parallelize(llama().model, plan, device_mesh(MESH))
    with mock.patch.object(_collectives, "run", wraps=_collectives.run) as run:
        parallel(*llama().batches[0]).backward()
    ran = [call.args[0].collective for call in run.call_args_list]
    assert ran == [planned.collective for planned in plan.collectives]
    return f"{len(ran)} collectives"


@prepared(gpt2)
def test_a_transformers_model_as_it_is_in_bfloat16():
    model = copy.deepcopy(gpt2().model.model).bfloat16()
    tokens, labels = gpt2().batches[0]
    batch = {"input_ids": tokens, "labels": labels, "use_cache": False}
    shard = {"input_ids": BATCH, "*.c_fc.weight": COLUMNS, "*.mlp.c_proj.weight": ROWS}
    plan = spmd.plan(model, {"mesh": MESH, "shard": shard}, kwargs=batch, train=True)
    parallel = parallelize(model, plan, device_mesh(MESH))
    ours, theirs = parallel(**dict(reversed(batch.items()))), model(**batch)
    assert type(ours) is type(theirs)
    close = functools.partial(torch.testing.assert_close, rtol=0.05, atol=0.01)
    close(ours.logits, spmd.torch.shard(theirs.logits, parallel.output_layouts[1]))
    (ours.loss + theirs.loss).backward()
    for name, parameter in model.named_parameters():
        expected = spmd.torch.shard(parameter.grad, parallel.layouts[name])
        close(parallel.get_parameter(name).grad, expected)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU())
        self.head = nn.Linear(6, 5)

    def forward(self, images, labels):
        logits = self.head(self.features(images).mean((2, 3))) * torch.tensor([1, 2, 1, 2, 1.0])
        return nn.functional.cross_entropy(logits, labels)


def test_running_statistics_and_constants():
    torch.manual_seed(0)
    batches = [(torch.randn(7, 3, 6, 6), torch.randint(5, (7,))) for _ in range(STEPS)]
    subject = Subject(Classifier(), batches)
    shard = {"images": {"dims_mapping": ["dp", -1, -1, -1]}, "head.weight": ROWS}
    subject.check(spmd.plan(subject.model, {"mesh": MESH, "shard": shard}, batches[0], train=True))


class Block(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.linear, self.dropout = nn.Linear(8, 64), nn.Dropout(rate)

    def forward(self, x, *, gain):
        y = self.dropout(self.linear(x)) * gain
        return {"y": y, "total": y.sum()}


def parallel_block(rate, model=None):
    torch.manual_seed(0)
    whole, x = Block(rate), torch.randn(6, 8)
    plan = spmd.plan(whole, {"mesh": MESH, "shard": {"x": BATCH}}, (x,), {"gain": 2}, train=True)
    return whole, parallelize(model or whole, plan, device_mesh(MESH)), x, plan


def test_a_loss_outside_the_module():
    whole, parallel, x, plan = parallel_block(0)
    for model, given in (
        (whole, x),
        (parallel, x),
        (whole, x),
        (parallel, shard(x, plan.tensors["x"])),
    ):
        model(given, gain=2)["y"].square().sum().backward()
    torch.testing.assert_close(parallel.linear.weight.grad, whole.linear.weight.grad)
    with torch.no_grad():
        torch.testing.assert_close(parallel(x, gain=2)["total"], whole(x, gain=2)["total"])
    with refused("first output only"):
        parallel(x, gain=2)["total"].backward()
    with refused("gain: the plan is for 2"):
        parallel(x, gain=3)
    with refused("x: expected float32[6, 8] or [3, 8]"):
        parallel(x[:5], gain=2)
    with refused("the plan is for dp=2,tp=2"):
        parallelize(whole, plan, device_mesh(Mesh("x=4")))
    uneven = {"mesh": MESH, "shard": {"x": BATCH} if dist.get_rank() else {}}
    with refused("different plans"):
        parallelize(whole, spmd.plan(whole, uneven, (x,), {"gain": 2}), device_mesh(MESH))


def test_a_model_on_the_meta_device():
    whole, parallel, x, _ = parallel_block(0, Block(0).to("meta"))
    with refused("has no values"):
        parallel(x, gain=2)
    parallel.to_empty(device="cpu").load_full_state_dict(whole.state_dict())
    torch.testing.assert_close(parallel(x, gain=2)["total"], whole(x, gain=2)["total"])


def test_dropout_differs_by_step_and_shard_but_not_by_replica():
    _, parallel, x, _ = parallel_block(0.5)
    first, second = (parallel(x, gain=2)["y"] for _ in range(2))
    assert not torch.equal(first == 0, second == 0)
    kept = [torch.empty_like(first) for _ in range(4)]
    dist.all_gather(kept, (first != 0).float())
    assert torch.equal(kept[0], kept[1])
    assert not torch.equal(kept[0], kept[2])
    first.sum().backward()
    torch.testing.assert_close(parallel.linear.bias.grad, 4 * (kept[0] + kept[2]).sum(0))
    with refused("in one mode"):
        parallel.eval()(x, gain=2)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.w, self.function = nn.Parameter(torch.arange(16.0).view(4, 4)), function

    def forward(self, x, y):
        return self.function(self, x, y)


def parallel_formula(function, *args, training=True):
    model = Formula(function).train(training)
    plan = spmd.plan(model, {"mesh": MESH}, args or torch.ones(2, 4, 4).unbind(), train=True)
    return model, parallelize(model, plan, device_mesh(MESH))


def test_one_tensor_as_two_example_inputs():
    x = torch.ones(4, 4)
    whole, parallel = parallel_formula(lambda m, x, y: (x @ m.w - y).sum(), x, x)
    torch.testing.assert_close(parallel(x, 2 * x), whole(x, 2 * x))


def test_the_mode_changes_only_if_that_changes_nothing():
    def dropped(m, x, y):
        return nn.functional.dropout(x @ m.w, 0.5, m.training).sum()

    def attended(m, x, y):
        attend = nn.functional.scaled_dot_product_attention
        return attend(x @ m.w, y, y, dropout_p=0.5 * m.training).sum()

    x = torch.ones(4, 4)
    for function in dropped, attended:
        for training in True, False:
            with refused("in one mode"):
                parallel_formula(function, training=training)[1].train(not training)(x, x)
    whole, parallel = parallel_formula(lambda m, x, y: (x @ m.w).sum())
    torch.testing.assert_close(parallel.eval()(x, x), whole(x, x))


def test_a_write_to_an_input_is_refused():
    model, x = Formula(lambda m, x, y: (x @ m.w * y[0].add_(1)).sum()), torch.ones(4, 4)
    program = torch.export.export(model, (x, x.clone()))
    for dialect in program, program.run_decompositions():
        with refused("y: the model writes to this input"):
            parallelize(model, spmd.plan(dialect, {"mesh": MESH}), device_mesh(MESH))


def test_an_output_that_follows_a_dynamic_size():
    model, x = Formula(lambda m, x, y: ((x @ m.w).sum(), 2 * x.shape[0])), torch.ones(4, 4)
    sizes = {"x": {0: torch.export.Dim("batch")}, "y": None}
    program = torch.export.export(model, (x, x.clone()), dynamic_shapes=sizes)
    plan = spmd.plan(program, {"mesh": MESH, "sizes": {"x": [6, 4]}})
    assert parallelize(model, plan, device_mesh(MESH))(torch.ones(6, 4), x)[1] == 12


def test_an_error_names_no_temporary_file():
    with refused("model: node index"):
        parallel_formula(lambda m, x, y: (x @ m.w)[y > 0].sum())


def test_the_example_learns():
    losses = runpy.run_path(Path(__file__).parents[3] / "examples/train.py")["main"]()
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < 0.7 * losses[0]
