"""Trains a PyTorch module in PyTorch and, as an exported graph, in redco, and says how the two differ."""

import copy
import json
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Columns = dict[str, Tensor]
MakeOptimizer = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]


@dataclass
class Recipe:
    """By default the last batch is short."""

    batch: int = 5
    epochs: int = 1
    rate: float = 0.1
    clip: float = 0.5
    optimizer: MakeOptimizer | None = None
    keys: dict[str, object] = field(default_factory=dict)  # what the job says of that optimizer


def export(module: nn.Module, columns: Columns, file: Path) -> None:
    rows = {name: {0: torch.export.Dim.DYNAMIC} for name in columns}
    example = {name: column[:3].clone() for name, column in columns.items()}
    torch.export.save(torch.export.export(module, (), example, dynamic_shapes=rows), file)


def train_in_pytorch(module: nn.Module, columns: Columns, recipe: Recipe) -> list[dict[str, float]]:
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = recipe.optimizer(trained) if recipe.optimizer else torch.optim.SGD(trained, lr=recipe.rate)
    metrics = []
    for first in list(range(0, len(next(iter(columns.values()))), recipe.batch)) * recipe.epochs:
        result = module(**{name: column[first : first + recipe.batch].clone() for name, column in columns.items()})
        results = result if isinstance(result, dict) else {"loss": result}
        results["loss"].backward()
        metrics.append({name: value.item() for name, value in results.items() if value.ndim == 0})
        metrics[-1]["grad_norm"] = nn.utils.clip_grad_norm_(trained, recipe.clip or torch.inf).item()
        optimizer.step()
        optimizer.zero_grad()
    return metrics


def prepare(folder: Path, module: nn.Module, columns: Columns, recipe: Recipe | None = None) -> None:
    """Writes a job into the folder, and beside it what PyTorch makes of the same steps."""
    recipe = recipe or Recipe()
    folder.mkdir(parents=True, exist_ok=True)
    export(module, columns, folder / "net.pt2")
    save_file({name: column.clone() for name, column in columns.items()}, folder / "rows.safetensors")
    job = {"model": "net.pt2", "dataset": {"path": "rows.safetensors", "shuffle": False}, "backend": "cpu"}
    job |= {"optim": "sgd", "lr_scheduler_type": "constant", "cache_dir": "cache", "output_dir": "run"}
    numbers = {"learning_rate": recipe.rate, "max_grad_norm": recipe.clip, "global_batch_size": recipe.batch}
    (folder / "job.yaml").write_text(json.dumps(job | numbers | {"num_train_epochs": recipe.epochs} | recipe.keys))
    trained = copy.deepcopy(module)
    metrics = train_in_pytorch(trained, columns, recipe)
    for name, each in [("start", module), ("trained", trained)]:
        weights = {key: value.clone(memory_format=torch.contiguous_format) for key, value in each.state_dict().items()}
        save_file(weights, folder / f"{name}.safetensors")
    (folder / "metrics.json").write_text(json.dumps(metrics))


def difference(folder: Path, run: Path, tolerance: float = 1e-4) -> str | None:
    """`tolerance` is for the logged numbers. The weights may be off by twenty times that, of their change."""
    logged = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    for step, wanted in enumerate(json.loads((folder / "metrics.json").read_text())):
        for name, value in wanted.items():
            ours = logged[step].get(name)
            if ours is None or not abs(ours - value) <= tolerance * (abs(value) + 0.01):
                return f"{name} of step {step + 1} is {ours}, and PyTorch's is {value}"
    start, found = load_file(folder / "start.safetensors"), load_file(run / "model/model.safetensors")
    expected = load_file(folder / "trained.safetensors")
    if found.keys() != expected.keys():
        return f"only one of the two saves {sorted(found.keys() ^ expected.keys())}"
    for name, weight in expected.items():
        if (found[name].dtype, found[name].shape) != (weight.dtype, weight.shape):
            return f"{name} is saved as {found[name].dtype} of {list(found[name].shape)}"
        error, change = ((other[name].double() - weight.double()).nan_to_num().norm() for other in (found, start))
        if not error <= 20 * tolerance * change + 1e-5:
            return f"{name} is off by {error:.3g}, and training changed it by {change:.3g}"
    return None


def fault(redco: Path, folder: Path, overrides: Sequence[str], tolerance: float = 1e-4) -> str | None:
    """Trains the job that `prepare` wrote. Returns redco's error, or how its result differs from PyTorch's."""
    command = [str(redco), "train", "job.yaml", "--restart", *overrides]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1200)
    return (
        done.stderr.split("error: ")[-1].strip() if done.returncode else difference(folder, folder / "run", tolerance)
    )
