"""Lets the library call a function on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spmd._calls import as_list, asked_for


def on_lists(meaning: Callable[..., Any]) -> Callable[..., object]:
    """`meaning`, taking tensors as (shape, dtype, elements) and giving (shape, elements)."""

    def call(tensors: list[Any], attrs: dict[str, Any]) -> list[Any]:
        inputs = [tensor and _array(*tensor) for tensor in tensors]
        with np.errstate(all="ignore"):
            outputs = as_list(meaning(*inputs, **asked_for(meaning, attrs)))
        return [None if output is None else _listed(np.asarray(output)) for output in outputs]

    return call


def _array(shape: tuple[int, ...], dtype: str, elements: list[float]) -> Any:
    return np.array(elements, "float32" if dtype == "bfloat16" else dtype).reshape(shape)


def _listed(array: Any) -> tuple[tuple[int, ...], list[float]]:
    wide = "int64" if array.dtype.kind in "biu" else "float64"
    return array.shape, array.astype(wide).ravel().tolist()
