"""Trains a PyTorch module on redco's ranks, from a loop of your own."""

from redco._ranks import Error
from redco._tensors import Columns
from redco._trainer import Trainer

__all__ = ["Columns", "Error", "Trainer"]
