"""Each kind of rotary scaling gives transformers' loss for an example on its own, whatever shares its batch."""

import json

import pytest
from families import YARN, Case

LISTS = {"short_factor": [1.0, 1.5, 2.0, 3.0], "long_factor": [2.0, 4.0, 7.0, 9.0], "rope_type": "longrope"}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
        ("llama", {"rope_parameters": YARN | {"beta_fast": 2.0, "beta_slow": 0.1, "truncate": False}}),
        ("qwen2", {"rope_parameters": YARN | {"attention_factor": 0.8}}),
        ("llama", {"rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "factor": 2.0}}),
        ("llama", {"rope_parameters": LISTS | {"original_max_position_embeddings": 8, "factor": 5.0}}),
        ("phi3", {"rope_parameters": LISTS, "original_max_position_embeddings": 8}),
        ("phi3", {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.75}}),
    ],
)
def test_scaling_equals_transformers(build, tmp_path, family, config):
    case = Case(build, tmp_path, family, "causal_lm", config | {"hidden_size": 48})
    model, counts = case.load(), [len(row["input_ids"]) - 2 for row in case.rows]
    assert min(counts) + 2 < 8 < max(counts) + 2
    total = sum(model(**case.collate([row])).loss.item() * n for row, n in zip(case.rows, counts, strict=True))
    found = json.loads(case.redco.output("eval", "job.yaml", "devices=1", "--json"))["eval_loss"]
    assert found == pytest.approx(total / sum(counts), rel=1e-5)
