"""Writes a module as the graphs that redco imports."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from redco._tensors import tiled

EXAMPLE_ROWS = 3  # torch.export takes a size of 1 for a fixed one


def export(module: nn.Module, example: Mapping[str, Tensor], folder: Path) -> dict[str, str]:
    """Returns the job's `model` section."""
    modes = {part: part.training for part in module.modules()}
    try:
        # A module that is training already may hold some parts in eval() on purpose, such as frozen norms.
        training = trace(module if module.training else module.train(), example)
        evaluation = trace(module.eval(), example)
    finally:
        for part, mode in modes.items():
            part.training = mode
    programs = {"path": training} if are_alike(training, evaluation) else {"path": training, "eval_path": evaluation}
    names = {"path": "module.pt2", "eval_path": "module-eval.pt2"}
    for key, program in programs.items():
        torch.export.save(program, folder / names[key])
    return {key: names[key] for key in programs}


def trace(module: nn.Module, example: Mapping[str, Tensor]) -> ExportedProgram:
    rows = {name: {0: torch.export.Dim.DYNAMIC} for name in example}
    with torch.enable_grad():
        return torch.export.export(module, (), tiled(example, EXAMPLE_ROWS), dynamic_shapes=rows)


def are_alike(first: ExportedProgram, second: ExportedProgram) -> bool:
    def code_of(program: ExportedProgram) -> list[str]:
        return [part.code for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]

    pairs = zip(first.constants.values(), second.constants.values(), strict=True)
    return code_of(first) == code_of(second) and all(torch.equal(*pair) for pair in pairs)
