"""Tiny models of each family with rows for each task, and what PyTorch makes of them."""

import copy
import json
import random

import pytest
from command import Redco

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
Image = pytest.importorskip("PIL.Image")

VOCAB, CLASSES, ROWS, BATCH, RATE, MAX_NORM = 101, 3, 10, 7, 0.2, 0.5

BODY = {"vocab_size": VOCAB, "hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 6}
BODY |= {"max_position_embeddings": 40, "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
LLAMA = BODY | {"intermediate_size": 37, "num_key_value_heads": 2}
GPT = BODY | {"n_inner": 37, "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
OPT = BODY | {"model_type": "opt", "ffn_dim": 37, "dropout": 0.0}
BERT = BODY | {"intermediate_size": 37, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
T5 = {"model_type": "t5", "vocab_size": VOCAB, "d_model": 24, "d_kv": 6, "d_ff": 37, "num_layers": 3, "num_heads": 3}
T5 |= {"num_decoder_layers": 2, "dropout_rate": 0.0, "decoder_start_token_id": 0}
T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 10}
BART = {"model_type": "bart", "vocab_size": VOCAB, "d_model": 24, "encoder_layers": 3, "decoder_layers": 2}
BART |= {"encoder_attention_heads": 6, "decoder_attention_heads": 3, "encoder_ffn_dim": 37, "decoder_ffn_dim": 19}
BART |= {"dropout": 0.0, "max_position_embeddings": 40, "scale_embedding": True}
SLIDING = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}
KINDS = ["sliding_attention", "full_attention", "sliding_attention"]
WINDOWS = LLAMA | {"head_dim": 8, "sliding_window": 4, "layer_types": KINDS}
GEMMA4 = WINDOWS | {"model_type": "gemma4_text", "global_head_dim": 16, "vocab_size_per_layer_input": VOCAB}
GEMMA4 |= {"hidden_size_per_layer_input": 6, "num_hidden_layers": 4, "layer_types": KINDS[:2] * 2}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 5.0, "original_max_position_embeddings": 8}
GRANITE = LLAMA | {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.2}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 11}
GROUPS = LLAMA | EXPERTS | {"n_routed_experts": 6, "n_group": 3, "topk_group": 2, "first_k_dense_replace": 1}
LATENT = {"num_key_value_heads": 6, "kv_lora_rank": 10, "qk_rope_head_dim": 4, "qk_nope_head_dim": 6, "v_head_dim": 5}
DELTA = LLAMA | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention", "linear_attention"]}
DELTA |= {"linear_key_head_dim": 12, "linear_value_head_dim": 6, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"rms_norm_eps": 1e-3, "rope_parameters": {"rope_theta": 100.0, "mrope_section": [1, 1, 0]}}
CONFIGS = {
    "gpt2": GPT | {"model_type": "gpt2"},
    "llama": LLAMA | {"model_type": "llama", "tie_word_embeddings": True},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 5},
    "qwen2": LLAMA | SLIDING | {"model_type": "qwen2"},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 6},
    "gptj": GPT | {"model_type": "gptj", "rotary_dim": 2},
    "opt": OPT,
    "opt-narrow": OPT | {"word_embed_proj_dim": 10, "do_layer_norm_before": False},
    "bert": BERT | {"model_type": "bert"},
    "roberta": BERT | {"model_type": "roberta", "type_vocab_size": 1},
    "vit": BERT | {"model_type": "vit", "image_size": 12, "patch_size": 4},
    "t5": T5,
    "flan-t5": T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "bart": BART,
    "xlm-roberta": BERT | {"model_type": "xlm-roberta"},
    "distilbert": BODY
    | {"model_type": "distilbert", "hidden_dim": 37, "dropout": 0.0, "attention_dropout": 0.0}
    | {"seq_classif_dropout": 0.0},
    "modernbert": BODY
    | {"model_type": "modernbert", "intermediate_size": 37, "local_attention": 4, "cls_token_id": 0, "sep_token_id": 2},
    "phi3": LLAMA | {"model_type": "phi3", "original_max_position_embeddings": 40},
    "granite": GRANITE | {"model_type": "granite", "logits_scaling": 2.0},
    "smollm3": LLAMA | {"model_type": "smollm3", "no_rope_layer_interval": 2},
    "olmo3": LLAMA | {"model_type": "olmo3", "sliding_window": 4, "layer_types": KINDS},
    "ministral3": LLAMA
    | {"model_type": "ministral3", "head_dim": 8, "rope_parameters": YARN | {"llama_4_scaling_beta": 0.3}},
    "gemma2": WINDOWS | {"model_type": "gemma2", "query_pre_attn_scalar": 6, "attn_logit_softcapping": 1.5},
    "gemma3_text": WINDOWS | {"model_type": "gemma3_text", "query_pre_attn_scalar": 6},
    "gemma4_text": GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    "gemma4-experts": GEMMA4
    | {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "moe_intermediate_size": 11}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "hidden_size_per_layer_input": 0},
    "qwen3_5_text": DELTA | {"model_type": "qwen3_5_text"},
    "mixtral": LLAMA | {"model_type": "mixtral", "num_local_experts": 5},
    "granitemoe": GRANITE | {"model_type": "granitemoe", "num_local_experts": 5, "num_experts_per_tok": 3},
    "qwen3_moe": LLAMA | EXPERTS | {"model_type": "qwen3_moe", "num_experts": 7, "mlp_only_layers": [1]},
    "qwen3_5_moe_text": DELTA
    | EXPERTS
    | {"model_type": "qwen3_5_moe_text", "num_experts": 4, "shared_expert_intermediate_size": 9},
    "gpt_oss": WINDOWS
    | {"model_type": "gpt_oss", "num_local_experts": 5, "num_experts_per_tok": 2, "rope_parameters": YARN},
    "glm4_moe": GROUPS | {"model_type": "glm4_moe", "head_dim": 8, "attention_bias": True},
    "deepseek_v3": GROUPS | LATENT | {"model_type": "deepseek_v3", "q_lora_rank": 14},
    "deepseek-plain": GROUPS
    | LATENT
    | {"model_type": "deepseek_v3", "q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False}
    | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
}
LOADERS = {
    "causal_lm": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "classification": transformers.AutoModelForSequenceClassification,
    "masked_lm": transformers.AutoModelForMaskedLM,
    "token_classification": transformers.AutoModelForTokenClassification,
    "image_classification": transformers.AutoModelForImageClassification,
}


# The other kernels of transformers drop Gemma 2's soft cap, or take experts only in certain sizes.
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}


def disturb(model):
    """Biases of 0, norms of 1 and attention that is nearly uniform would each hide a mistake."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.15 * torch.randn_like(weight)
        for name, buffer in model.named_buffers():
            if name.endswith(("e_score_correction_bias", "layer_scalar")):
                buffer += 0.05 * torch.randn_like(buffer)
    return model


class Case:
    """A model in `source`, its rows, and a job that trains it with SGD, which shows a gradient of the wrong scale."""

    def __init__(self, build, folder, family, task, config=None, **keys):
        self.task, self.folder = task, folder
        torch.manual_seed(0)
        classes = {"num_labels": CLASSES} if task.endswith("classification") else {}
        if task == "token_classification":
            classes["classifier_dropout"] = 0.0
        values = copy.deepcopy(CONFIGS[family] | classes | (config or {}))
        model = disturb(LOADERS[task].from_config(transformers.AutoConfig.for_model(**values)))
        if values["model_type"] == "gemma4_text":  # its scores are not scaled, and sharp attention magnifies rounding
            for layer in model.model.layers:
                layer.self_attn.q_norm.weight.data /= 4
        if family == "flan-t5":
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 5)
        if family == "bart":
            model.final_logits_bias.normal_()
        model.save_pretrained(folder / "source")
        self.rows = self.write_images() if task == "image_classification" else self.write_rows()
        self.redco = Redco(build, folder)
        dataset = {"path": "images" if task == "image_classification" else "rows.jsonl", "shuffle": False}
        self.redco.write_job(
            **{"model": "./source", "task": task, "dataset": dataset, "global_batch_size": BATCH, "max_steps": 3}
            | {"optim": "sgd", "learning_rate": RATE, "max_grad_norm": MAX_NORM}
            | keys
        )

    def write_rows(self):
        rng = random.Random(0)

        def tokens():
            return [rng.randrange(4, VOCAB) for _ in range(rng.randint(3, 13))]

        rows = [{"input_ids": tokens()} for _ in range(ROWS)]
        for index, row in enumerate(rows):
            ids = row["input_ids"]
            row |= {
                "causal_lm": {"labels": [-100, -100, *ids[2:]]},
                "seq2seq": {"labels": tokens()},
                "classification": {"label": index % CLASSES},
                "token_classification": {
                    "labels": [-100 if at % 4 == 2 else id % CLASSES for at, id in enumerate(ids)]
                },
                "masked_lm": {"labels": [rng.randrange(VOCAB) if at % 3 == 1 else -100 for at in range(len(ids))]},
            }[self.task]
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return rows

    def write_images(self):
        rows = []
        for index in range(ROWS):
            label = index * CLASSES // ROWS
            pixels = torch.randint(0, 256, (12, 12, 3), dtype=torch.uint8)
            (self.folder / f"images/LABEL_{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.numpy()).save(self.folder / f"images/LABEL_{label}/{index}.png")
            rows.append({"pixel_values": pixels.permute(2, 0, 1) / 127.5 - 1, "label": label})
        return rows

    def load(self, name="source"):
        model, report = LOADERS[self.task].from_pretrained(self.folder / name, output_loading_info=True, **EAGER)
        assert not any(report.values()), report
        return model

    @staticmethod
    def collate(rows):
        def padded(lists, padding):
            return torch.nn.utils.rnn.pad_sequence([torch.tensor(items) for items in lists], True, padding)

        if "label" in rows[0]:
            labels = torch.tensor([row["label"] for row in rows])
        else:
            labels = padded([row["labels"] for row in rows], -100)
        if "pixel_values" in rows[0]:
            return {"pixel_values": torch.stack([row["pixel_values"] for row in rows]), "labels": labels}
        ids = [row["input_ids"] for row in rows]
        return {"input_ids": padded(ids, 1), "attention_mask": padded([[1] * len(i) for i in ids], 0), "labels": labels}

    def train_with_pytorch(self, model):
        """Returns each step's loss and gradient norm."""
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.SGD(weights, RATE)
        schedule = transformers.get_scheduler("linear", optimizer, 0, 3)
        history = []
        for batch in [self.rows[:BATCH], self.rows[BATCH:], self.rows[:BATCH]]:
            loss = model(**self.collate(batch)).loss
            loss.backward()
            history += [loss.item(), torch.nn.utils.clip_grad_norm_(weights, MAX_NORM).item()]
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        return history

    def loss_of(self, model):
        with torch.no_grad():
            return model.eval()(**self.collate(self.rows)).loss.item()

    def predict(self, *overrides, source="rows.jsonl"):
        self.redco.output("predict", "job.yaml", *overrides, "--input", source, "--output", "out.jsonl")
        return [json.loads(line) for line in (self.folder / "out.jsonl").read_text().splitlines()]


def history_of(metrics):
    return [line[key] for line in metrics if "loss" in line for key in ("loss", "grad_norm")]


def assert_same_changes(found, expected, start):
    before, ours = start.state_dict(), found.state_dict()
    changes = {name: (weight - before[name]).norm() for name, weight in expected.state_dict().items()}
    # The keys' bias has no gradient but for rounding, so the largest change gives a floor.
    floor = max(changes.values()) / 100
    for name, weight in expected.state_dict().items():
        assert (ours[name] - weight).norm() <= 1e-3 * (changes[name] + floor), name
