"""Trains a PyTorch module on redco's ranks, from a loop of your own."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from redco._ranks import Error
    from redco._tensors import Columns
    from redco._trainer import Trainer

__all__ = ["Columns", "Error", "Trainer"]
_HOMES = {"Columns": "_tensors", "Error": "_ranks", "Trainer": "_trainer"}


def __getattr__(name: str) -> object:
    """Each is imported when it is first used, since the `redco` command must start without PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'redco' has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"redco.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"redco.{name} needs {error.name}: pip install torch numpy safetensors") from error
