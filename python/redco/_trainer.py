"""The trainer: one module on living ranks."""

import json
import math
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self

from torch import Tensor, nn

from redco._export import export
from redco._ranks import Error, Ranks
from redco._tensors import Columns, as_tensors, count_rows, find_ties, read, tiled, write

# The starts of the job's keys for what the caller's loop decides.
KEYS_OF_A_RUN = (
    *("num_train_epochs", "max_steps", "lr_scheduler", "warmup_", "logging_steps", "eval_steps", "dataset.eval_"),
    *("save_", "keep_steps", "load_best_model_at_end", "max_restarts", "output_dir"),
    *("model.path", "model.eval_path", "model.weights", "dataset.path"),
)


class Trainer:
    """Trains a copy of `module` on ranks that live until `close()`, or the end of a `with` block.

    The module's `forward` takes the columns by name. It returns the batch's loss, or a dict that has `loss`.
    `example_batch` gives the columns' types and sizes, and its rows are the default of `global_batch_size`.
    `job_keys` are those of a job file, with a dict for a section: `optim="sgd"`, `parallel={"tensor": 2}`.
    """

    def __init__(
        self,
        module: nn.Module,
        example_batch: Columns,
        devices: int | str = "auto",
        learning_rate: float = 3e-4,
        **job_keys: Any,
    ) -> None:
        example = as_tensors(example_batch)
        keys = {"devices": devices, "learning_rate": learning_rate, "global_batch_size": count_rows(example)}
        keys |= {name: value for name, value in job_keys.items() if value is not None}
        overrides = list(as_overrides(keys))
        state = {name: each for name, each in module.state_dict().items() if isinstance(each, Tensor)}
        self._forms = {name: (tensor.shape, tensor.dtype) for name, tensor in state.items()}
        self._ties = find_ties(state)
        self._learning_rate = learning_rate
        self._ranks = Ranks()
        self._finalizer = weakref.finalize(self, self._ranks.close)
        try:
            folder = self._ranks.folder
            self._loaded = self._ranks.new_path()
            write(state, self._loaded)
            write(tiled(example, max(int(keys["global_batch_size"]), 1)), folder / "example.safetensors")
            job = {"model": export(module, example, folder), "dataset": {"path": "example.safetensors"}}
            (folder / "job.yaml").write_text(json.dumps(job | {"cache_dir": "cache", "output_dir": "run"}))
            self._ranks.start(folder / "job.yaml", overrides)
        except BaseException:
            self.close()
            raise

    def train(self, columns: Columns, epochs: float = 1, learning_rate: float | None = None) -> list[dict[str, float]]:
        """Returns each step's `step`, `loss`, `grad_norm` and other scalars. `learning_rate` is for this call alone."""
        rate = self._learning_rate if learning_rate is None else learning_rate
        if not (0 < epochs < math.inf and 0 <= rate < math.inf):
            raise Error(f"epochs must be above 0 and learning_rate at least 0, and they are {epochs} and {rate}")
        reply = self._ask_about(columns, "train", epochs=float(epochs), learning_rate=float(rate))
        return [as_metrics(step) for step in reply["steps"]]

    def evaluate(self, columns: Columns) -> dict[str, float]:
        """The means of the module's scalars in `eval()` mode, as `eval_loss` and so on."""
        return as_metrics(self._ask_about(columns, "evaluate"))

    def predict(self, columns: Columns) -> dict[str, Tensor]:
        """The outputs that have a row for each example, in `eval()` mode. Only the columns they use are needed."""
        with self._ranks.scratch() as outputs:
            self._ask_about(columns, "predict", into=outputs)
            return read(outputs)

    def state_dict(self) -> dict[str, Tensor]:
        """The weights and buffers as they are now, whole and on the CPU, with the module's names, types and ties."""
        with self._ranks.scratch(suffix="") as folder:
            folder.mkdir()
            self._ranks.ask("save", into=folder)
            state = read(self._loaded)  # the ranks save only what training can change
            for shard in folder.glob("*.safetensors"):
                for name, tensor in read(shard).items():
                    state[self._ties[name][0]].copy_(tensor)
        return {name: state[names[0]] for name, names in self._ties.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Replaces all weights and buffers. The optimizer's state stays, as it does in PyTorch."""
        given = as_tensors({name: state[name] for name in self._forms if name in state})
        problems = [f"'{name}' is missing" for name in self._forms if name not in given]
        problems += [f"the module has no '{name}'" for name in state if name not in self._forms]
        problems += [
            f"'{name}' is {list(given[name].shape)}, and the module's is {list(shape)}"
            for name, (shape, _) in self._forms.items()
            if name in given and given[name].shape != shape
        ]
        if problems:
            raise Error(f"cannot load this state: {'; '.join(problems)}")
        spare = self._ranks.new_path()
        try:
            # Of tied names the last one counts, as in PyTorch.
            write({name: given[self._ties[name][-1]].to(dtype) for name, (_, dtype) in self._forms.items()}, spare)
            self._ranks.ask("load", file=spare)
            self._loaded, spare = spare, self._loaded  # the ranks read it again whenever they compile
        finally:
            spare.unlink(missing_ok=True)

    def close(self) -> None:
        """Ends the ranks and deletes their files. Take `state_dict()` first: the module itself is never changed."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _ask_about(self, columns: Columns, action: str, **arguments: Any) -> dict[str, Any]:
        tensors = as_tensors(columns)
        count_rows(tensors)
        with self._ranks.scratch() as file:
            write(tensors, file)
            return self._ranks.ask(action, file=file, **arguments)


def as_overrides(keys: Mapping[str, Any], section: str = "") -> Iterator[str]:
    """On the command line, unlike in the job's file, a relative path starts at the caller's working folder."""
    for name, value in keys.items():
        key = section + name
        if key.startswith(KEYS_OF_A_RUN):
            raise Error(f"{key} is for redco train; a Trainer leaves that to your own loop")
        if isinstance(value, Mapping) and value:
            yield from as_overrides(value, f"{key}.")
        else:
            yield f"{key}={json.dumps(value, default=as_plain_value, ensure_ascii=False)}"


def as_plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def as_metrics(numbers: Mapping[str, float | None]) -> dict[str, float]:
    """JSON has only null for a number that is not finite."""
    return {name: math.nan if number is None else number for name, number in numbers.items()}
