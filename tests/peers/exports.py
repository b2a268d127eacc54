"""Exports PyTorch modules, and compares a sharded training step of each with PyTorch's own."""

import dataclasses
import json
import pathlib

import numpy as np
from values import array_of

MESH = {"shape": [2, 2], "axes": ["dp", "tp"]}
TOLERANCE = 2e-4  # of a tensor's largest magnitude, for float32
FLOOR = 1e-6  # of the largest gradient, for those that are 0 but for rounding


@dataclasses.dataclass
class Step:
    """What PyTorch computes. Tensors are NumPy arrays."""

    inputs: dict
    outputs: list  # pairs of a label and a value; the first is the loss
    gradients: dict  # by parameter
    cuts: dict  # by tensor, its dims_mapping


def run_step(module, batch, cuts, labels):
    """The outputs that `labels` names, and the gradients of the first."""
    outputs = module(**batch)
    outputs[0].backward()
    return Step(
        {name: value.numpy() for name, value in batch.items() if not isinstance(value, bool)},
        [(label, outputs[slot].detach().numpy()) for slot, label in enumerate(labels)],
        {name: p.grad.numpy() for name, p in module.named_parameters() if p.grad is not None},
        cuts,
    )


def export(module, batch, stem, decompose):
    """Saves the module in the default dialect and, if asked, in core ATen. Returns the paths."""
    import torch

    program = torch.export.export(module, (), batch)
    paths = [pathlib.Path(f"{stem}.pt2")]
    torch.export.save(program, paths[0])
    if decompose:
        paths.append(pathlib.Path(f"{stem}_core.pt2"))
        torch.export.save(program.run_decompositions(), paths[1])
    return paths


def difference(label, ours, theirs, floor):
    if ours.shape != theirs.shape:
        return f"{label} has the shape {ours.shape}, but PyTorch's has {theirs.shape}"
    allowed = TOLERANCE * np.abs(theirs[np.isfinite(theirs)]).max(initial=0) + floor
    same = np.isclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True)
    if same.all():
        return None
    at = tuple(np.argwhere(~same)[0].tolist())
    return f"{label} at {list(at)} is {ours[at]}, but PyTorch's is {theirs[at]}"


def compare(path, step, product):
    """Returns the failures of the archive at `path`."""
    spec, inputs, outputs = (path.with_suffix(f".{k}.json") for k in ("spec", "inputs", "outputs"))
    shard = {name: {"dims_mapping": cuts} for name, cuts in step.cuts.items()}
    spec.write_text(json.dumps({"mesh": MESH, "shard": shard}))
    inputs.write_text(json.dumps({name: value.tolist() for name, value in step.inputs.items()}))
    files = "--spec", spec, "--inputs", inputs, "--outputs", outputs
    (plan,) = product.get("plan", str(path), "--train", "--validate", *map(str, files))
    if plan["fallbacks"]:
        return [f"ops with no rule: {plan['fallbacks']}"]
    failures = [] if plan["ok"] else [f"the plan does not validate: {plan['reason']}"]
    ours = {name: array_of(tensor) for name, tensor in json.loads(outputs.read_text()).items()}
    for (label, theirs), own in zip(step.outputs, ours.values(), strict=False):
        failures.append(difference(label, own, theirs, FLOOR))
    floor = FLOOR * max(np.abs(gradient).max() for gradient in step.gradients.values())
    for name, theirs in step.gradients.items():
        own = ours.get(f"{name}.grad", np.zeros(theirs.shape))
        failures.append(difference(f"the gradient of {name}", own, theirs, floor))
    return [failure for failure in failures if failure]
