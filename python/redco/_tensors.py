"""Columns and weights, on their way to and from safetensors files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor

from redco._ranks import Error

Columns = Mapping[str, Tensor | NDArray[Any]]
"""The arguments of `forward` by name. The first dimension of each counts rows."""


def as_tensors(columns: Columns) -> dict[str, Tensor]:
    return {name: as_tensor(column) for name, column in columns.items()}


def as_tensor(column: Tensor | NDArray[Any]) -> Tensor:
    if isinstance(column, Tensor):
        return column.detach()
    tensor = torch.from_numpy(np.array(column, order="C"))
    return tensor.float() if tensor.dtype == torch.float64 else tensor  # NumPy's default is seldom a module's


def count_rows(columns: Mapping[str, Tensor]) -> int:
    counts = {name: len(column) if column.ndim else 0 for name, column in columns.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        raise Error(f"the columns must have the same number of rows, at least one, and they have {counts}")
    return next(iter(counts.values()))


def tiled(columns: Mapping[str, Tensor], rows: int) -> dict[str, Tensor]:
    order = torch.arange(rows) % count_rows(columns)
    return {name: column[order].contiguous() for name, column in columns.items()}


def write(tensors: Mapping[str, Tensor], file: Path) -> None:
    """The copies are for safetensors, which refuses views and tensors that share memory."""
    copy = {name: each.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, each in tensors.items()}
    save_file(copy, file)


def read(file: Path) -> dict[str, Tensor]:
    """The copies let go of the mapped file, which would keep its room on the disk."""
    return {name: tensor.clone() for name, tensor in load_file(file).items()}


def find_ties(state: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """For each name, all the names of its tensor."""
    groups: dict[object, list[str]] = {}
    ties = {}
    for name, tensor in state.items():
        ties[name] = groups.setdefault((tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()), [])
        ties[name].append(name)
    return ties
