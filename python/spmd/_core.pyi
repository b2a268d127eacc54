"""The C++ library. Use it through the package spmd."""

from collections.abc import Callable, Sequence
import os
from typing import Any, overload


def version() -> str: ...

class Mesh:
    """Devices arranged in a grid. It is immutable."""

    @overload
    def __init__(self, text: str, *, devices: Sequence[int] | None = None) -> None:
        """From the short notation, such as 'dp=2,tp=4' or '2x4'."""

    @overload
    def __init__(self, shape: Sequence[int], axes: Sequence[str] | None = None, devices: Sequence[int] | None = None) -> None:
        """
        From the sizes of the axes, their names, and the devices' ids in row-major order.
        """

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes of the axes."""

    @property
    def axes(self) -> list[str]:
        """The names of the axes; empty if they go by index."""

    @property
    def devices(self) -> list[int]:
        """The devices' ids, in row-major order."""

    @property
    def size(self) -> int:
        """The number of devices."""

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def __reduce__(self) -> tuple[Any, ...]: ...

class Layout:
    """How a tensor of one shape and dtype lies on a mesh. It is immutable."""

    @overload
    def __init__(self, mesh: Mesh, text: str) -> None:
        """From the short notation, such as 'bf16[64@dp,32]+sum(tp)'."""

    @overload
    def __init__(self, mesh: Mesh, shape: Sequence[int], dims_mapping: object | None = None, *, dtype: object = 'float32', partial: object | None = None, reduce: object = 'sum') -> None:
        """
        From the members of a tensor in JSON. `dtype` may also be a framework's.
        """

    @property
    def mesh(self) -> Mesh: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape, in which -1 is a size that is not known."""

    @property
    def dtype(self) -> str: ...

    @property
    def dims_mapping(self) -> list[Any]:
        """For each dimension, its cuts from major to minor, with axes by index."""

    @property
    def partial(self) -> list[Any]:
        """The axes, by index, over which a reduction is pending."""

    @property
    def reduce(self) -> str:
        """The kind of that reduction; 'sum' if there is none."""

    @property
    def even(self) -> list[bool]:
        """For each dimension, whether every cut divides what it cuts."""

    def local_shape(self, device: int) -> tuple[int, ...]:
        """The shape of what the device with this id stores."""

    def region(self, device: int) -> list[list[tuple[int, int]]]:
        """
        For each dimension, the (begin, end) intervals that the device with this id holds.
        """

    def draw(self) -> str:
        """A picture, in text, of which devices hold which elements."""

    def __eq__(self, other: object, /) -> bool: ...

    def __hash__(self) -> int: ...

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

    def __reduce__(self) -> tuple[Any, ...]: ...

class Rules:
    """A catalogue of ops. It is immutable."""

    def __init__(self, files: Sequence[str | os.PathLike] = ()) -> None:
        """The built-in ops, and those of the given rule spec files."""

    @property
    def ops(self) -> list[str]:
        """The ops' names, sorted."""

    def __repr__(self) -> str: ...

class Decision:
    """How an op runs on a mesh; `infer` gives one."""

    @property
    def op(self) -> str: ...

    @property
    def inputs(self) -> list[Layout | None]:
        """The layouts that the op needs, which may differ from those given."""

    @property
    def outputs(self) -> list[Layout | None]:
        """The layouts that it produces."""

    @property
    def output_grads(self) -> list[Layout | None]:
        """The layouts that its gradient needs."""

    @property
    def input_grads(self) -> list[Layout | None]:
        """The layouts that its gradient produces."""

    @property
    def bytes(self) -> float:
        """What the busiest device receives inside the op."""

    @property
    def cooperative(self) -> bool:
        """
        Whether the ordinary kernel will not do: the op must know its shard's place, or
        communicate.
        """

    def __repr__(self) -> str: ...

def infer(op: str, *inputs: Layout | str | None, mesh: Mesh | None = None, outputs: Sequence[Layout | str | None] | None = None, output_grads: Sequence[Layout | str | None] | None = None, rules: Rules | None = None, **attrs: object) -> Decision:
    """
    Finds the layouts that an op needs and produces.

    Op names, operand order and attributes are those of `spmd ops`, or ATen's for a name such as
    'aten.linear'. List operands are flattened, and an absent one is None. A tensor in text lies on
    `mesh`, or on that of a Layout before it.

    With `outputs`, it finds the input layouts that produce those. With `output_grads`, it also answers
    for the op's gradient. Layouts that disagree are no error: the cheapest repair is taken.
    """

class Step:
    """One step of a reshard."""

    @property
    def collective(self) -> str:
        """Such as 'all_gather', or 'slice'."""

    @property
    def axes(self) -> str:
        """The mesh axes that its groups span, such as 'dp,tp'."""

    @property
    def to(self) -> Layout:
        """The layout after it."""

    @property
    def bytes(self) -> float:
        """What the busiest device receives."""

    @property
    def seconds(self) -> float: ...

    def __repr__(self) -> str: ...

class ReshardPlan:
    """The steps from one layout to another."""

    @property
    def transition(self) -> str:
        """A name such as 'p_to_s'."""

    @property
    def source(self) -> Layout: ...

    @property
    def target(self) -> Layout: ...

    @property
    def steps(self) -> list[Step]: ...

    @property
    def bytes(self) -> float:
        """The sum, over the steps, of what the busiest device receives."""

    @property
    def lower_bound_bytes(self) -> float:
        """No plan moves fewer bytes."""

    @property
    def peak_bytes(self) -> int:
        """The largest shard on the way."""

    @property
    def seconds(self) -> float:
        """The estimated time."""

    def text(self, *, draw: bool = False, transfers: bool = False) -> str:
        """What `spmd reshard` prints, with these of its options."""

    def __repr__(self) -> str: ...

    def _repr_html_(self) -> str: ...

def reshard(source: Layout, target: Layout, *, objective: str = 'time', portable: bool = False, memory_limit: object | None = None, network: object = 'nvlink') -> ReshardPlan:
    """
    Plans the cheapest way from one layout to another.

    The two may lie on different meshes. `objective` is 'time' or 'bytes'. `portable` allows only the
    standard collectives within a mesh. `memory_limit` is the most bytes that a device may hold.
    `network` is 'nvlink', 'infiniband', or a dict as `spmd calibrate --json` prints it.
    """

class BackendOptions:
    def __init__(self, name: str, timeout: float, worker_folder: str) -> None: ...

class Verdict:
    """What `validate` found. It is true if all is well."""

    @property
    def ok(self) -> bool:
        """Whether the sharded run gave the numbers of one device."""

    @property
    def max_error(self) -> float:
        """The largest absolute difference."""

    @property
    def reason(self) -> str:
        """What differed; empty if nothing did."""

    def __bool__(self) -> bool: ...

    def __repr__(self) -> str: ...

def validate_decision(decision: Decision, claim: Sequence[Layout | None] | None, backend: BackendOptions, seed: int, draws: int) -> Verdict: ...

def validate_reshard(plan: ReshardPlan, backend: BackendOptions, seed: int, draws: int) -> Verdict: ...

class Findings:
    """What `check` found. It is true if `ok` is."""

    @property
    def ok(self) -> bool:
        """Whether no answer was wrong."""

    @property
    def wrong(self) -> str | None:
        """How an answer was wrong, if one was."""

    @property
    def missed(self) -> list[str]:
        """Shardings that hold, but that the rule lacks."""

    @property
    def stale(self) -> list[str]:
        """Misses that the spec states, but that are none."""

    @property
    def strategies(self) -> int:
        """How many strategies were run."""

    @property
    def cases(self) -> int:
        """How many random requests were."""

    @property
    def inconclusive(self) -> int:
        """Those that gave only NaN, or that the function refused."""

    def __bool__(self) -> bool: ...

    def __repr__(self) -> str: ...

def check_rule(op: str, rules: Rules, cases: int, seed: int) -> Findings: ...

def check_function(op: str, rules: Rules, cases: int, seed: int, function: Callable[..., object]) -> Findings: ...

class Collective:
    """One call of a collective in a plan."""

    @property
    def collective(self) -> str:
        """Such as 'all_reduce'."""

    @property
    def axes(self) -> str:
        """The mesh axes that its groups span."""

    @property
    def phase(self) -> str:
        """'forward', 'backward' or 'update'."""

    @property
    def purpose(self) -> str:
        """Such as 'gradient_reduction'."""

    @property
    def bytes(self) -> float:
        """What the busiest device receives."""

    @property
    def seconds(self) -> float: ...

    def __repr__(self) -> str: ...

class GraphPlan:
    """A whole model, sharded."""

    def __init__(self, path: str, spec: object, train: bool, search: bool, time_limit: float | None, rules: Rules | None) -> None: ...

    @property
    def mesh(self) -> Mesh: ...

    @property
    def tensors(self) -> dict[str, Layout]:
        """The layout of every tensor that has a name."""

    @property
    def collectives(self) -> list[Collective]:
        """In the order in which they run."""

    @property
    def fallbacks(self) -> list[str]:
        """The ops that have no rule, and so run replicated."""

    @property
    def bytes(self) -> float:
        """What the busiest device receives in one step."""

    @property
    def peak_bytes(self) -> int:
        """The most that a device holds."""

    @property
    def seconds(self) -> float:
        """The estimated time of one step."""

    @property
    def lower_bound_seconds(self) -> float | None:
        """After a search, the time that no plan among those searched beats."""

    def to_dict(self) -> dict[str, Any]:
        """What `spmd plan --json` prints."""

    def to_spec(self) -> dict[str, Any]:
        """A short spec that gives these layouts without a search."""

    def to_html(self, title: str = 'model') -> str:
        """The report, as a page that needs no other file."""

    def save(self, path: str | os.PathLike) -> None:
        """Writes a file that holds all that is needed to run the plan."""

    def __repr__(self) -> str: ...

def validate_plan(plan: GraphPlan, backend: BackendOptions, seed: int, draws: int) -> Verdict: ...

def plan_data(plan: GraphPlan, mesh: Mesh) -> Any: ...

def source_elements(plan: GraphPlan, tensor: int) -> Any: ...

def op_program(decision: Decision, device: int) -> Any:
    """
    Its inputs are the op's, then any output gradients; its outputs are the op's, or
    else the input gradients. An absent one is -1.
    """

def local_attrs(decision: Decision, device: int) -> dict[str, Any] | None:
    """
    The attributes with which the ordinary kernel runs there; None if it does not.
    """

def reshard_program(plan: ReshardPlan, device: int) -> Any:
    """
    It has one input and one output, each -1 if the device lies outside that mesh.
    """
