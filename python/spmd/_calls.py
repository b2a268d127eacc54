"""Calls of functions that stand for ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def asked_for(function: Callable[..., Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `attrs` that `function` names; all of them if it takes any keyword."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a built-in function need not have a signature
        return {}
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(attrs)
    return {name: value for name, value in attrs.items() if name in parameters}


def as_list(result: Any) -> list[Any]:
    """The outputs of a function that returns one, or several."""
    return list(result) if isinstance(result, list | tuple) else [result]
