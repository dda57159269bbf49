"""Jobs on an exported module, beyond plain steps: evaluation, the other commands, resuming, LoRA, optimizers, text."""

import copy
import json
import shutil

import pytest
from command import Redco, pins

torch = pytest.importorskip("torch")

from safetensors.torch import load_file, save_file  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

from runs.exported import Recipe, difference, export, prepare, train_in_pytorch  # noqa: E402

ONE = pins()
PLANS = {"zero3": pins(data=2, zero=3), "tensor": pins(tensor=2), "pipeline": pins(pipeline=2)}
EVERY_PLAN = pytest.mark.parametrize("plan", [ONE, *PLANS.values()], ids=["one", *PLANS])


class Classifier(nn.Module):
    def __init__(self, norm=nn.BatchNorm1d, dropout=0.0):
        super().__init__()
        parts = ([nn.Linear(8, 16), norm(16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 8)] for _ in range(2))
        self.layers = nn.ModuleList(nn.Sequential(*each) for each in parts)
        self.head = nn.Linear(8, 3)

    def forward(self, x, label):
        for layer in self.layers:
            x = x + layer(x)
        logits = self.head(x)
        guess = logits.argmax(1)
        loss = functional.cross_entropy(logits, label)
        return {"loss": loss, "accuracy": (guess == label).float().mean(), "logits": logits, "guess": guess}


def rows(count):
    return {"x": torch.randn(count, 8), "label": torch.randint(3, (count,))}


@pytest.fixture
def redco(build, tmp_path):
    torch.manual_seed(0)
    return Redco(build, tmp_path)


@pytest.fixture(scope="module")
def start(build, tmp_path_factory):
    """Copies a job on a Classifier, which is exported only once. Returns the module and its rows."""
    made = {}

    def start(redco, **options):
        key = str(options)
        if key not in made:
            torch.manual_seed(0)
            made[key] = tmp_path_factory.mktemp("job"), Classifier(**options), rows(13)
            prepare(*made[key])
            save_file(rows(7), made[key][0] / "held.safetensors")
        shutil.copytree(made[key][0], redco.folder, dirs_exist_ok=True)
        return copy.deepcopy(made[key][1:])

    return start


def weights_in(redco, folder="run/model"):
    return load_file(redco.folder / folder / "model.safetensors")


def losses(lines):
    return [line["loss"] for line in lines if "loss" in line]


def evaluate(redco, *overrides):
    return json.loads(redco.output("eval", "job.yaml", *overrides, "--json"))


def predict(redco, file, *overrides):
    lines = redco.output("predict", "job.yaml", *overrides, "--input", file, "--output", "-").splitlines()
    records = [json.loads(line) for line in lines]
    return {name: torch.tensor([record[name] for record in records]) for name in records[0]}


def assert_follows(redco, module, columns, recipe, *overrides):
    expected = train_in_pytorch(module, columns, recipe)
    assert losses(redco.train(*overrides)) == pytest.approx(losses(expected), rel=1e-4)
    torch.testing.assert_close(weights_in(redco), dict(module.state_dict()), rtol=1e-4, atol=2e-5)


@EVERY_PLAN
def test_evaluation_and_prediction_use_running_statistics_and_no_dropout(redco, start, plan):
    module, _ = start(redco, dropout=0.3)
    logged = redco.train(*plan, "dataset.eval_path=held.safetensors")[-1]
    module.load_state_dict(weights_in(redco))
    held = load_file(redco.folder / "held.safetensors")
    expected = module.eval()(**held)
    measures = {f"eval_{name}": expected[name].item() for name in ["loss", "accuracy"]}
    assert logged == pytest.approx({"step": 3} | measures, rel=1e-5)
    assert evaluate(redco, *plan, "dataset.eval_path=held.safetensors") == pytest.approx(measures, rel=1e-5)
    save_file({"x": held["x"]}, redco.folder / "unlabelled.safetensors")
    found = predict(redco, "unlabelled.safetensors", *plan)
    torch.testing.assert_close(found, {name: expected[name] for name in ["logits", "guess"]})


def test_evaluating_does_not_change_the_training(redco, start):
    start(redco, dropout=0.3)
    plain = redco.train(*ONE, into="plain")
    assert losses(redco.train(*ONE, "dataset.eval_path=held.safetensors", "eval_steps=1")) == losses(plain)
    torch.testing.assert_close(weights_in(redco), weights_in(redco, "plain/model"), rtol=0, atol=0)


class Marks(nn.Module):
    """Its gradient counts how often each row was trained on, and its `seen` has a bit for each row of the batch."""

    def __init__(self):
        super().__init__()
        self.count = nn.Parameter(torch.zeros(12))

    def forward(self, number):
        return {"loss": -self.count[number].sum(), "seen": (2.0**number).sum()}


def test_a_fraction_is_held_out_and_never_trained_on(redco):
    prepare(redco.folder, Marks(), {"number": torch.arange(12)}, Recipe(rate=1, clip=0, epochs=2))
    logged = redco.train(*ONE, "dataset.shuffle=true", "dataset.eval_fraction=0.25")[-1]
    counts = weights_in(redco)["count"].tolist()
    assert sorted(counts) == [0] * 3 + [2] * 9
    assert logged["eval_seen"] == sum(2**number for number, count in enumerate(counts) if count == 0)


class Moody(Classifier):
    def forward(self, x, label):
        return super().forward(x + 1 if self.training else x * 2, label)


def test_a_second_file_holds_what_the_module_does_after_eval(redco):
    module, columns = Moody(), rows(13)
    prepare(redco.folder, module, columns)
    export(module.eval(), columns, redco.folder / "eval.pt2")
    job = [*PLANS["tensor"], "model.eval_path=eval.pt2", "dataset.eval_path=rows.safetensors"]
    logged = redco.train(*job)[-1]
    assert difference(redco.folder, redco.folder / "run") is None
    module.load_state_dict(weights_in(redco))
    expected = module(**columns)
    assert logged["eval_loss"] == pytest.approx(expected["loss"].item(), rel=1e-5)
    torch.testing.assert_close(predict(redco, "rows.safetensors", *job)["logits"], expected["logits"])


def test_the_best_step_is_saved_with_its_buffers(redco, start):
    start(redco)
    job = [*ONE, "dataset.eval_path=held.safetensors", "eval_steps=1", "learning_rate=3", "max_grad_norm=0"]
    measured = [line["eval_loss"] for line in redco.train(*job, "load_best_model_at_end=true") if "eval_loss" in line]
    assert min(measured) < measured[-1]
    assert evaluate(redco, *job)["eval_loss"] == pytest.approx(min(measured), rel=1e-6)


def test_export_writes_the_state_dict_of_a_run_or_a_checkpoint(redco, start):
    start(redco)
    redco.train(*PLANS["tensor"])
    trained = weights_in(redco)
    redco.output("export", "run", "--output", "whole")
    torch.testing.assert_close(weights_in(redco, "whole"), trained, rtol=0, atol=0)
    redco.output("export", "run/checkpoints/step-3", "--dtype", "bf16", "--output", "half")
    halved = weights_in(redco, "half")
    assert halved["head.weight"].dtype == torch.bfloat16
    torch.testing.assert_close(halved, trained, rtol=2**-7, atol=0, check_dtype=False)  # it rounds up or down at random


def test_predictions_can_be_written_as_arrays(redco, start):
    module, columns = start(redco)
    redco.train(*ONE)
    redco.output("predict", "job.yaml", "--input", "rows.safetensors", "--output", "out.safetensors")
    module.load_state_dict(weights_in(redco))
    expected = {name: value for name, value in module.eval()(**columns).items() if value.ndim > 0}
    torch.testing.assert_close(load_file(redco.folder / "out.safetensors"), expected)


RESUMED = ["dataset.shuffle=true", "optim=adamw", "learning_rate=0.01", "adam_epsilon=1e-4"]


@pytest.mark.parametrize("plan", [ONE, PLANS["zero3"]], ids=["one", "zero3"])
def test_a_run_resumes_bit_for_bit(redco, start, plan):
    start(redco, dropout=0.3)
    whole = redco.train(*RESUMED, *plan, "max_steps=7", into="whole")
    redco.train(*RESUMED, *plan, "max_steps=4")
    assert losses(redco.train(*RESUMED, *plan, "max_steps=7")) == losses(whole)
    torch.testing.assert_close(weights_in(redco), weights_in(redco, "whole/model"), rtol=0, atol=0)


def test_a_run_resumes_under_other_plans(redco, start):
    start(redco, dropout=0.3)
    whole = redco.train(*RESUMED, *ONE, "max_steps=6", into="whole")
    for steps, plan in zip([2, 4, 6], PLANS.values(), strict=True):
        resumed = redco.train(*RESUMED, *plan, f"max_steps={steps}")
    assert losses(resumed) == pytest.approx(losses(whole), rel=1e-4)
    torch.testing.assert_close(weights_in(redco), weights_in(redco, "whole/model"), rtol=1e-4, atol=1e-4)


def test_a_run_does_not_resume_with_another_module_or_other_rows(redco, start):
    _, columns = start(redco)
    redco.train(*ONE, "max_steps=1")
    save_file(rows(13), redco.folder / "rows.safetensors")
    assert "--restart" in redco.refusal("train", "job.yaml", *ONE, "max_steps=2")
    save_file(columns, redco.folder / "rows.safetensors")
    export(Moody(), columns, redco.folder / "net.pt2")
    assert "--restart" in redco.refusal("train", "job.yaml", *ONE, "max_steps=2")


@pytest.mark.parametrize("weights", ["trained.safetensors", "first/model"])
def test_training_starts_from_other_weights(redco, start, weights):
    module, columns = start(redco)
    redco.train(*ONE, into="first")
    module.load_state_dict(load_file(redco.folder / "trained.safetensors"))
    assert_follows(redco, module, columns, Recipe(), *PLANS["tensor"], f"model.weights={weights}")


@pytest.mark.parametrize("keys", [{}, {"lora": {"r": 2}}], ids=["whole", "lora"])
def test_the_other_commands_use_what_was_trained_from_other_weights(redco, start, keys):
    module, columns = start(redco, norm=nn.LayerNorm)
    job = json.loads((redco.folder / "job.yaml").read_text())
    redco.write_job(**job | keys | {"model": {"path": "net.pt2", "weights": "trained.safetensors"}, "devices": 1})
    logged = redco.train("dataset.eval_path=rows.safetensors")[-1]["eval_loss"]
    assert evaluate(redco)["eval_loss"] == pytest.approx(logged, rel=1e-6)
    redco.output("export", "run", *["--merge-lora"] * bool(keys), "--output", "final")
    module.load_state_dict(weights_in(redco, "final"))
    assert module(**columns)["loss"].item() == pytest.approx(logged, rel=1e-5)


@pytest.mark.parametrize(
    "change",
    [{"head.bias": None}, {"head.bias": torch.zeros(4)}, {"tail.bias": torch.zeros(3)}],
    ids=["missing", "shape", "unknown"],
)
def test_weights_that_do_not_fit_are_refused(redco, start, change):
    module, _ = start(redco)
    state = {name: value for name, value in (module.state_dict() | change).items() if value is not None}
    save_file(state, redco.folder / "other.safetensors")
    message = redco.refusal("train", "job.yaml", *ONE, "model.weights=other.safetensors")
    assert "other.safetensors" in message and next(iter(change)) in message
    assert "model.init" not in message  # which a module's job refuses


def test_parameters_are_frozen_by_the_module_and_by_the_job(redco):
    module, columns = Classifier(), rows(13)
    module.layers[0][0].requires_grad_(False)
    prepare(redco.folder, module, columns)
    for frozen in [module.layers[1][1], module.layers[0][4].bias, module.layers[1][4].bias]:
        frozen.requires_grad_(False)
    assert_follows(redco, module, columns, Recipe(), *PLANS["zero3"], 'model.freeze=["layers.1.1", "*.4.bias"]')


@pytest.mark.parametrize(
    ("plan", "lora", "options"),
    [
        (ONE, {}, {"norm": nn.LayerNorm}),
        (PLANS["tensor"], {"use_dora": True}, {"norm": nn.LayerNorm}),
        (PLANS["pipeline"], {"target_modules": ["0", "4"], "modules_to_save": ["head"]}, {"norm": nn.LayerNorm}),
        (ONE, {}, {}),
    ],
    ids=["plain", "dora", "whole_head", "batch_norm"],
)
def test_lora_follows_peft_and_merges(redco, start, plan, lora, options):
    peft = pytest.importorskip("peft")
    module, columns = start(redco, **options)
    job = [*plan, f"lora={json.dumps({'r': 2} | lora)}"]
    redco.train(*job, "max_steps=1", "learning_rate=0", into="fresh")
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(module), redco.folder / "fresh/model", is_trainable=True)
    for buffer, first in zip(adapted.buffers(), module.buffers(), strict=True):
        assert not torch.equal(buffer, first)  # PEFT has loaded those that the one step changed
        buffer.copy_(first)
    expected = train_in_pytorch(adapted, columns, Recipe())
    logged = redco.train(*job, "dataset.eval_path=rows.safetensors")
    assert losses(logged) == pytest.approx(losses(expected), rel=1e-4)
    outputs = adapted.eval()(**columns)
    assert logged[-1]["eval_loss"] == pytest.approx(outputs["loss"].item(), rel=1e-4)
    torch.testing.assert_close(predict(redco, "rows.safetensors", *job)["logits"], outputs["logits"])
    redco.output("export", "run", "--merge-lora", "--output", "merged")
    torch.testing.assert_close(weights_in(redco, "merged"), dict(adapted.merge_and_unload().state_dict()))


def adamw(parameters):
    parameters = list(parameters)
    groups = [{"params": [each for each in parameters if (each.ndim > 1) == decays]} for decays in (True, False)]
    groups[1]["weight_decay"] = 0
    return torch.optim.AdamW(groups, 0.01, eps=1e-4, weight_decay=0.1)


ADAMW = ["learning_rate=0.01", "adam_epsilon=1e-4", "weight_decay=0.1"]


def test_adamw_follows_pytorch(redco, start):
    module, columns = start(redco, norm=nn.LayerNorm)
    assert_follows(redco, module, columns, Recipe(optimizer=adamw), *pins(data=2, tensor=2), "optim=adamw", *ADAMW)


@pytest.mark.parametrize("plan", [ONE, PLANS["tensor"]], ids=["one", "tensor"])
def test_muon_takes_the_layers_matrices(redco, start, monkeypatch, plan):
    module, columns = start(redco, norm=nn.LayerNorm)
    matrices = {each for each in module.layers.parameters() if each.ndim == 2}
    muon = torch.optim.Muon(list(matrices), 0.01, 0.1, adjust_lr_fn="match_rms_adamw")

    def step_muon(*_):
        with monkeypatch.context() as patch:  # PyTorch orthogonalizes in bf16 whatever the precision
            patch.setattr(torch, "bfloat16", torch.float32)
            muon.step()
        muon.zero_grad()

    def both(parameters):
        others = adamw(each for each in parameters if each not in matrices)
        others.register_step_post_hook(step_muon)
        return others

    assert_follows(redco, module, columns, Recipe(optimizer=both), *plan, "optim=muon", *ADAMW)


@pytest.mark.parametrize("precision", ["bf16", "bf16_true"])
def test_bf16_stays_near_fp32(redco, start, precision):
    start(redco)
    expected = losses(json.loads((redco.folder / "metrics.json").read_text()))
    found = losses(redco.train(*PLANS["tensor"], f"precision={precision}"))
    assert found == pytest.approx(expected, rel=2e-2) and found != pytest.approx(expected, rel=1e-5)
    assert weights_in(redco)["layers.0.1.num_batches_tracked"] == 3


class Vae(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 32), nn.ReLU(), nn.Dropout(0.25), nn.Linear(32, 8)) for size in (8, 4)
        )

    def forward(self, x):
        mean, log_variance = self.layers[0](x).chunk(2, 1)
        noise = torch.randn_like(mean)
        decoded = self.layers[1](mean + noise * (log_variance / 2).exp())
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2
        loss = functional.mse_loss(decoded, x) + divergence
        kept = functional.dropout(torch.ones_like(x), 0.25, self.training)
        return {"loss": loss, "mean": noise.mean(), "square": (noise**2).mean(), "kept": (kept > 0).float().mean()}


def test_random_draws_follow_the_seed_and_not_the_plan(redco):
    prepare(redco.folder, Vae(), {"x": torch.randn(1500, 8)}, Recipe(batch=601))
    first = redco.train(*ONE)
    assert len({line["mean"] for line in first}) == 3
    for name, value, deviation in [("mean", 0, 0.02), ("square", 1, 0.03), ("kept", 0.75, 0.007)]:
        assert first[0][name] == pytest.approx(value, abs=4 * deviation)
    for name, plan in (PLANS | {"recompute": pins(recompute="full")}).items():
        assert losses(redco.train(*plan, into=name)) == pytest.approx(losses(first), rel=1e-5), name
        torch.testing.assert_close(weights_in(redco, f"{name}/model"), weights_in(redco))
    assert redco.train(*ONE, "seed=1", into="other")[0]["mean"] != first[0]["mean"]


class Bigrams(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(260, 8), nn.Linear(8, 260)

    def forward(self, input_ids, attention_mask, labels):
        hidden = (self.embedding(input_ids) * attention_mask[..., None]).cumsum(1).tanh()
        loss = functional.cross_entropy(self.head(hidden)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
        return {"loss": loss, "length": attention_mask.sum(1), "real": attention_mask.sum().float()}


WORDS = ["one", "three more", "a", "forty-two", "é", "the end", "no"]
CHATS = [[{"role": "user", "content": word}, {"role": "assistant", "content": word[::-1]}] for word in WORDS]


@pytest.mark.parametrize("is_dynamic", [True, False], ids=["dynamic", "static"])
@pytest.mark.parametrize("form", ["text", "messages"])
def test_a_tokenizer_feeds_ids_mask_and_labels(redco, form, is_dynamic):
    module, names, length = Bigrams(), ["input_ids", "attention_mask", "labels"], 64
    axes = dict.fromkeys(range(1 + is_dynamic), torch.export.Dim.DYNAMIC)
    example = {name: torch.ones(3, 5 if is_dynamic else length, dtype=torch.long) for name in names}
    program = torch.export.export(module, (), example, dynamic_shapes=dict.fromkeys(names, axes))
    torch.export.save(program, redco.folder / "net.pt2")
    lines = [json.dumps({form: each}) + "\n" for each in (WORDS if form == "text" else CHATS)]
    (redco.folder / "rows.jsonl").write_text("".join(lines))
    (redco.folder / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    keys = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0.5, "lr_scheduler_type": "constant"}
    keys |= {"chat_template": "chat.jinja"} if form == "messages" else {}
    dataset = {"path": "rows.jsonl", "shuffle": False}
    redco.write_job(model="net.pt2", tokenizer="bytes", dataset=dataset, global_batch_size=5, **keys)

    columns = {name: torch.full((len(WORDS), length), -100 if name == "labels" else 0) for name in names}
    for row, word in enumerate(WORDS):
        prompt = f"user: {word}assistant: ".encode() if form == "messages" else b""
        ids = torch.tensor([*prompt, *(word[::-1] if prompt else word).encode(), 256])
        columns["input_ids"][row, : len(ids)], columns["attention_mask"][row, : len(ids)] = ids, 1
        columns["labels"][row, len(prompt) : len(ids)] = ids[len(prompt) :]
    assert_follows(redco, module, columns, Recipe(), *pins(data=2))
    (redco.folder / "asked.jsonl").write_text('{"text": "four"}\n{"text": "eleven more"}\n')
    assert predict(redco, "asked.jsonl", *ONE)["length"].tolist() == [4, 11]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.up, self.last = nn.ConvTranspose2d(8, 4, 2, 2), nn.Conv2d(16, 3, 1)

    def forward(self, image, mask):
        skip = self.down(image)
        low = self.middle(skip)
        resized = functional.interpolate(low, size=skip.shape[2:], mode="bilinear")
        logits = self.last(torch.cat([skip, functional.pad(self.up(low), (0, 1, 0, 1)), resized], 1))
        chances, truth = logits.softmax(1), functional.one_hot(mask, 3).permute(0, 3, 1, 2)
        dice = 1 - 2 * (chances * truth).sum((0, 2, 3)) / (chances + truth).sum((0, 2, 3))
        return functional.cross_entropy(logits, mask) + dice.mean()


class TwoTowers(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.things = nn.EmbeddingBag(20, 8, padding_idx=0), nn.Linear(6, 8)
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, words, things):
        left, right = functional.normalize(self.words(words)), functional.normalize(self.things(things))
        scores, truth = self.scale.exp().clamp(max=100) * left @ right.T, torch.arange(words.shape[0])
        return (functional.cross_entropy(scores, truth) + functional.cross_entropy(scores.T, truth)) / 2


class Graphs(nn.Module):
    """As PyTorch Geometric has it, the batch is one graph of all the rows' nodes."""

    def __init__(self):
        super().__init__()
        self.layers, self.head = nn.ModuleList(nn.Linear(4, 4) for _ in range(2)), nn.Linear(4, 1)

    def forward(self, nodes, edges, target):
        count, size = nodes.shape[:2]
        source, sink = (edges + size * torch.arange(count)[:, None, None]).flatten(0, 1).unbind(1)
        x = nodes.flatten(0, 1)
        degree = x.new_ones(x.shape[0]).index_add(0, sink, x.new_ones(sink.shape[0]))
        for layer in self.layers:
            x = (x.index_add(0, sink, layer(x)[source]) / degree[:, None]).tanh()
        return functional.smooth_l1_loss(self.head(x.view(count, size, 4).mean(1)).squeeze(1), target)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(12, 8), nn.Linear(8, 12, bias=False)
        self.transformer = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)
        self.head.weight = self.embedding.weight

    def forward(self, source, target):
        given = target[:, :-1]
        hidden = self.transformer(
            self.embedding(source),
            self.embedding(given),
            tgt_mask=torch.ones(4, 4, dtype=torch.bool).triu(1),
            tgt_is_causal=True,
            src_key_padding_mask=source == 0,
            tgt_key_padding_mask=given == 0,
            memory_key_padding_mask=source == 0,
        )
        return functional.cross_entropy(self.head(hidden).mT, target[:, 1:], ignore_index=0, label_smoothing=0.1)


def padded(length):
    return torch.randint(1, 12, (8, length)) * (torch.arange(length) < torch.randint(2, length + 1, (8, 1)))


KINDS = {
    UNet: lambda: {"image": torch.randn(8, 1, 7, 7), "mask": torch.randint(3, (8, 7, 7))},
    TwoTowers: lambda: {"words": padded(4), "things": torch.randn(8, 6)},
    Graphs: lambda: {"nodes": torch.randn(8, 5, 4), "edges": torch.randint(5, (8, 7, 2)), "target": torch.randn(8)},
    Translator: lambda: {"source": padded(6), "target": padded(5)},
}


@pytest.mark.parametrize("kind", KINDS)
def test_modules_of_other_kinds_follow_pytorch(redco, kind):
    prepare(redco.folder, kind(), KINDS[kind]())
    for name, plan in [("one", ONE), ("zero3", PLANS["zero3"]), ("tensor", PLANS["tensor"])]:
        redco.train(*plan, into=name)
        assert difference(redco.folder, redco.folder / name) is None, name
