"""What only a mixture of experts has: adapters on its stacks, a balancing loss, and routing that may be lopsided."""

import json

import pytest
from command import pins
from families import BATCH, MAX_NORM, Case, assert_same_changes, history_of, torch
from test_lora import load_adapter, save_adapter

STACKS = ["experts.gate_up_proj", "experts.down_proj"]


@pytest.mark.parametrize(
    ("family", "plan", "stacks"),
    [
        ("qwen3_moe", pins(data=3, expert=3), STACKS),
        ("mixtral", pins(pipeline=2), STACKS[1:]),
        ("gpt_oss", pins(tensor=2, expert=1), STACKS),
        ("granitemoe", pins(data=2, zero=3, expert=1), STACKS[:1]),
    ],
)
def test_training_adapters_on_the_experts_equals_peft(build, tmp_path, family, plan, stacks):
    case = Case(build, tmp_path, family, "causal_lm", model="./adapter")
    save_adapter(case, target_modules=["q_proj"], target_parameters=stacks)
    expected = load_adapter(case, "adapter")
    history = case.train_with_pytorch(expected)
    assert history_of(case.redco.train(*plan)) == pytest.approx(history, rel=1e-4)
    assert_same_changes(load_adapter(case, "run/model"), expected, load_adapter(case, "adapter"))


@pytest.mark.parametrize(
    "family", ["granitemoe", "qwen3_moe", "gpt_oss", "deepseek_v3", "qwen3_5_moe_text", "gemma4-experts", "phi3"]
)
def test_a_new_adapter_reaches_the_experts_loads_in_peft_and_merges(build, tmp_path, family):
    case = Case(build, tmp_path, family, "causal_lm", lora={"r": 2}, global_batch_size=10)
    first = case.redco.train("devices=2")[0]
    loss = json.loads(case.redco.output("eval", "job.yaml", "devices=1", "--json"))["eval_loss"]
    assert loss < first["loss"]
    assert case.loss_of(load_adapter(case, "run/model")) == pytest.approx(loss, rel=1e-4)
    case.redco.output("export", "run", "--output", "merged", "--merge-lora")
    before, merged = case.load().state_dict(), case.load("merged")
    assert case.loss_of(merged) == pytest.approx(loss, rel=1e-4)
    for name, weight in merged.state_dict().items():
        assert not name.endswith(tuple(STACKS)) or not torch.equal(weight, before[name]), name


@pytest.mark.parametrize("plan", [pins(), pins(data=2, expert=2, micro_batch_size=2), pins(pipeline=2)])
def test_the_balancing_loss_is_transformers_own_for_each_example(build, tmp_path, plan):
    case = Case(build, tmp_path, "mixtral", "causal_lm", router_aux_loss_coef=0.5, max_steps=1)
    model, rows = case.load(), case.rows[:BATCH]
    balance = [model(torch.tensor([row["input_ids"]]), output_router_logits=True).aux_loss for row in rows]
    loss = model(**case.collate(rows)).loss + 0.5 * torch.stack(balance).mean()
    loss.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
    assert history_of(case.redco.train(*plan)) == pytest.approx([loss.item(), norm.item()], rel=1e-4)


def test_a_router_that_sends_every_token_to_the_same_experts_stays_within_the_plan(build, tmp_path):
    sizes = {"hidden_size": 192, "intermediate_size": 2048, "num_local_experts": 4, "max_position_embeddings": 1024}
    sizes |= {"num_hidden_layers": 2, "layer_types": ["full_attention"] * 2}
    case = Case(build, tmp_path, "gpt_oss", "causal_lm", sizes, global_batch_size=4, max_steps=2, learning_rate=1e-3)
    model = case.load()
    for layer in model.model.layers:
        layer.mlp.router.weight.data /= 100
        layer.mlp.router.bias.data = torch.tensor([50.0, 50.0, 0.0, 0.0])
    model.save_pretrained(tmp_path / "source")
    rows = [{"input_ids": [(at * at + row) % 100 for at in range(1024)]} for row in range(8)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    one, split = case.redco.train(*pins(), into="one"), case.redco.train(*pins(data=2, expert=2))
    assert history_of(split) == pytest.approx(history_of(one), rel=1e-4)
    assert [line["expert_imbalance"] for line in one + split] == pytest.approx([2] * 4)
    for run in ["one", "run"]:
        planned = json.loads((tmp_path / run / "plan.json").read_text())["memory"]["ranks"]
        for rank, peak_bytes in zip(planned, case.redco.measured_bytes(run), strict=True):
            assert peak_bytes <= rank["peak_bytes"]
