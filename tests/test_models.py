"""The decoder against transformers: losses, gradients, whole runs, and folders in and out."""

import json
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from lambent.native import core
from matching import assert_close, assert_gradients_match, assert_weights_match, distance
from reference_optimizers import Lamb, Lars
from safetensors.torch import load_file, save_file
from tiny_models import VOCABULARY, loss_and_gradients, make_ids, make_model, step, trainer

import lambent


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


ORIGINAL = {"original_max_position_embeddings": 40}
MODELS = {
    "gpt2": ("gpt2", {}),
    "gpt2 variants": (
        "gpt2",
        {
            "n_inner": 50,
            "scale_attn_by_inverse_layer_idx": True,
            "activation_function": "gelu",
            "tie_word_embeddings": False,
            "reorder_and_upcast_attn": True,
            "layer_norm_epsilon": 0.01,
        },
    ),
    "gpt2 unscaled": ("gpt2", {"scale_attn_weights": False, "pad_token_id": 3}),
    "opt": ("opt", {}),
    "opt post-norm": ("opt", {"do_layer_norm_before": False, "word_embed_proj_dim": 20}),
    "opt bare": (
        "opt",
        {
            "enable_bias": False,
            "layer_norm_elementwise_affine": False,
            "_remove_final_layer_norm": True,
        },
    ),
    "llama": ("llama", {}),
    "llama variants": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "head_dim": 6,
            "tie_word_embeddings": True,
            "pad_token_id": 5,
            "hidden_act": "gelu_pytorch_tanh",
            "num_key_value_heads": 1,
        },
    ),
    "llama linear": ("llama", rope("linear", factor=3.0)),
    "llama llama3": (
        "llama",
        rope("llama3", factor=4.0, low_freq_factor=0.5, high_freq_factor=4.0, **ORIGINAL),
    ),
    "llama yarn": ("llama", rope("yarn", factor=4.0, **ORIGINAL)),
    "llama yarn variants": (
        "llama",
        rope(
            "yarn",
            factor=4.0,
            beta_fast=3.0,
            beta_slow=0.5,
            truncate=False,
            mscale=2.0,
            mscale_all_dim=0.5,
            **ORIGINAL,
        ),
    ),
    "mistral": ("mistral", {"sliding_window": 9}),
    "mistral without window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "qwen2 unused window": ("qwen2", {"sliding_window": 9, "max_window_layers": 0}),
    "qwen3": ("qwen3", {"attention_bias": True}),
}
FAMILIES = ["gpt2", "opt", "opt post-norm", "llama", "mistral", "qwen2", "qwen3"]


def start(folder, name, rows=3, length=70, **options):
    family, settings = MODELS[name]
    model = make_model(folder / "in", family, **settings)
    ids = make_ids(folder / "ids.npy", rows, length)
    return (
        model,
        ids,
        trainer(
            model=folder / "in", data=folder / "ids.npy", out=folder / "out", batch=rows, **options
        ),
    )


def assert_first_step_matches(run, model, ids):
    loss, gradients = loss_and_gradients(model, ids)
    line = step(run)
    assert_close(line["loss"], loss)
    assert_close(
        line["grad_norm"],
        torch.cat([g.flatten() for g in gradients.values()]).double().norm().item(),
    )
    assert_gradients_match(run.gradients(), gradients)


def edit_config(folder, remove=(), **settings):
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if k not in remove})
    )


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_every_gradient_match(tmp_path, form, name):
    model, ids, run = start(tmp_path, name)
    assert_first_step_matches(run, model, ids)


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_gradients_match_on_each_instruction_set(tmp_path, instruction_set, name):
    model, ids, run = start(tmp_path, name, length=131)
    assert_first_step_matches(run, model, ids)


@pytest.mark.parametrize("name", FAMILIES)
def test_bf16_gradients_are_as_close_as_autocasts(tmp_path, instruction_set, name):
    model, ids, run = start(tmp_path, name, precision="bf16")
    exact = loss_and_gradients(model, ids)[1]
    with torch.autocast("cpu", torch.bfloat16):
        rounded = loss_and_gradients(model, ids)[1]
    step(run)

    def error(gradients):
        return distance(*(torch.cat([g[n].flatten() for n in exact]) for g in (gradients, exact)))

    assert error(run.gradients()) < 1.5 * error(rounded)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_published_weights_match(tmp_path, name):
    """In float64, loss and all: transformers' fp32 gradients are up to 2e-3 from these."""
    ids = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(name)(topics["for"]).input_ids[:256]
    ).view(2, -1)
    np.save(tmp_path / "ids.npy", ids.numpy())
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float64).eval()
    model.loss_function = lambda logits, labels, **_: torch.nn.functional.cross_entropy(
        logits[:, :-1].mT, labels[:, 1:]
    )
    run = trainer(model=name, data=tmp_path / "ids.npy", out=tmp_path / "out", batch=2, dropout=0)
    assert_first_step_matches(run, model, ids)


def reference_run(model, ids, make_rule, lr, clip, cut=lambda x: [x]):
    """Ten steps with the float64 optimizers. `cut` makes the parts that get a trust ratio each."""
    rules, losses = {}, []
    for number in range(10):
        loss, gradients = loss_and_gradients(model, ids)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip).item()
        losses.append((loss, norm))
        for name, weight in model.named_parameters():
            for index, (w, g) in enumerate(
                zip(cut(weight.data), cut(gradients[name]), strict=True)
            ):
                rule = rules.setdefault((name, index), make_rule(weight.dim() > 1))
                w.copy_(rule.step(w, g, lr * (1 - number / 10)))
    return losses, {name: p.detach() for name, p in model.named_parameters()}


RULES = {
    "lamb": (0.01, lambda matrix: Lamb(weight_decay=0.1 * matrix, adapt=matrix)),
    "lars": (0.5, lambda matrix: Lars(weight_decay=0.1 * matrix, adapt=matrix)),
    "adamw": (0.001, lambda matrix: Lamb(eps=1e-8, weight_decay=0.1 * matrix, adapt=False)),
    "sgd": (0.1, lambda matrix: Lars(weight_decay=0.1 * matrix, adapt=False, lr_in_momentum=False)),
}


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [(n, "lamb") for n in FAMILIES] + [("gpt2", o) for o in ("lars", "adamw", "sgd")],
)
def test_ten_steps_match(tmp_path, name, optimizer):
    lr, make_rule = RULES[optimizer]
    length = 12 if name.startswith("opt") else 70  # ReLU units flip on rounding; have few
    model, ids, run = start(
        tmp_path,
        name,
        length=length,
        optimizer=optimizer,
        lr=lr,
        weight_decay=0.1,
        clip=0.5,
        micro_batch=2,
    )
    initial = run.weights()
    losses, expected = reference_run(model, ids, make_rule, lr, 0.5)
    for loss, norm in losses:
        line = step(run)
        assert_close(line["loss"], loss)
        assert_close(line["grad_norm"], norm)
    assert_weights_match(run.weights(), expected, initial)


def test_the_match_catches_a_halved_gradient(tmp_path):
    model, ids, run = start(tmp_path, "llama")
    step(run)
    gradients = run.gradients()
    gradients["model.layers.0.self_attn.k_proj.weight"] /= 2
    with pytest.raises(AssertionError, match="k_proj"):
        assert_gradients_match(gradients, loss_and_gradients(model, ids)[1])


def test_the_match_catches_a_trust_ratio_taken_per_shard(tmp_path):
    model, ids, run = start(tmp_path, "llama", lr=0.01, weight_decay=0.1)
    initial = run.weights()
    per_shard = reference_run(model, ids, RULES["lamb"][1], 0.01, 1.0, lambda x: x.chunk(2))[1]
    for _ in range(10):
        step(run)
    with pytest.raises(AssertionError, match="of its change"):
        assert_weights_match(run.weights(), per_shard, initial)


@pytest.mark.parametrize("name", MODELS)
def test_transformers_opens_the_result_and_gets_the_same_loss(tmp_path, name):
    _, ids, run = start(tmp_path, name, steps=2, lr=0.01)
    run.run(lambda _: None)
    saved = tmp_path / "out/model"
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        saved, output_loading_info=True
    )
    assert not any(report.values())
    assert all(torch.equal(p, run.weights()[n]) for n, p in model.named_parameters())
    ours = lambent.evaluate(model=saved, data=tmp_path / "ids.npy", precision="fp32")
    theirs = model(input_ids=ids, labels=ids)
    assert_close(ours["loss"], theirs.loss.item())
    assert (
        ours["accuracy"] == (theirs.logits.argmax(-1)[:, :-1] == ids[:, 1:]).double().mean().item()
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_greedy_sampling_with_the_cache_matches(tmp_path, form, name):
    family, settings = MODELS[name]
    model = make_model(tmp_path, family, **settings, eos_token_id=None).eval()
    ids = list(range(5, 25))
    options = json.dumps(
        {"model": str(tmp_path), "tokens": 30, "temperature": 0, "precision": "fp32"}
    )
    added = core.sample(options, ids, core.Inputs(tmp_path, tmp_path, [], []), lambda _: None)
    assert len(added) == 30
    assert model(torch.tensor([ids + added])).logits[0, 19:-1].argmax(-1).tolist() == added


def test_yarn_extends_the_context_and_is_saved(tmp_path):
    make_model(tmp_path / "in", max_position_embeddings=32)
    ids = make_ids(tmp_path / "ids.npy", 2, 96)
    given = {
        "model": tmp_path / "in",
        "data": tmp_path / "ids.npy",
        "out": tmp_path / "out",
        "context": 96,
    }
    with pytest.raises(
        lambent.Error, match=r"--context 96 is past the model's limit of 32.*--yarn"
    ):
        trainer(**given)
    run = trainer(**given, yarn=True, batch=2, steps=1, lr=0)
    lines = []
    run.run(lines.append)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/model")
    assert (model.config.rope_parameters["factor"], model.config.max_position_embeddings) == (3, 96)
    loss, gradients = loss_and_gradients(model, ids)
    assert_close(json.loads(lines[0])["loss"], loss)
    assert_gradients_match(run.gradients(), gradients)


def evaluate(folder):
    return lambent.evaluate(model=folder / "in", data=folder / "ids.npy", precision="fp32")["loss"]


@pytest.mark.parametrize("name", FAMILIES)
def test_settings_left_out_of_a_config_take_transformers_defaults(tmp_path, name):
    family, settings = MODELS[name]
    make_model(tmp_path / "in", family, **settings)
    ids = make_ids(tmp_path / "ids.npy", 2, 30)
    config = json.loads((tmp_path / "in/config.json").read_text())
    defaults = transformers.AutoConfig.for_model(family).to_dict()
    edit_config(
        tmp_path / "in",
        [k for k, v in config.items() if k != "model_type" and defaults.get(k, k) == v],
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "in")
    assert_close(evaluate(tmp_path), model(input_ids=ids, labels=ids).loss.item())


def test_the_older_rope_keys_are_read(tmp_path):
    model = make_model(tmp_path / "in", **rope("linear", factor=3.0))
    ids = make_ids(tmp_path / "ids.npy", 2, 70)
    edit_config(
        tmp_path / "in",
        ["rope_parameters"],
        rope_theta=500.0,
        rope_scaling={"type": "linear", "factor": 3},
    )
    assert_close(evaluate(tmp_path), model(input_ids=ids, labels=ids).loss.item())


@pytest.mark.parametrize("storage", ["sharded", "bf16", "fp16", "pickled", "body only"])
def test_each_way_of_storing_weights_opens(tmp_path, storage):
    folder = tmp_path / "in"
    model = make_model(
        folder, "opt", save={"max_shard_size": "20KB"} if storage == "sharded" else {}
    ).eval()
    ids = make_ids(tmp_path / "ids.npy", 2, 30)
    if storage in ("bf16", "fp16"):
        model.to(torch.bfloat16 if storage == "bf16" else torch.float16).save_pretrained(folder)
    elif storage == "pickled":
        (folder / "model.safetensors").unlink()
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    elif storage == "body only":
        model.model.save_pretrained(folder)
    assert_close(evaluate(tmp_path), model.float()(input_ids=ids, labels=ids).loss.item())


@pytest.mark.parametrize("name", FAMILIES)
def test_initial_weights_are_spread_as_transformers(tmp_path, name):
    family, settings = MODELS[name]
    model = make_model(tmp_path / "in", family, **settings)
    fresh = transformers.AutoModelForCausalLM.from_config(model.config)
    (tmp_path / "in/model.safetensors").unlink()
    make_ids(tmp_path / "ids.npy", 2, 30)
    weights = trainer(
        model=tmp_path / "in", data=tmp_path / "ids.npy", out=tmp_path / "out"
    ).weights()
    for key, expected in fresh.named_parameters():
        assert weights[key].std().item() == pytest.approx(expected.std().item(), rel=0.15)
        assert weights[key].mean().item() == pytest.approx(expected.mean().item(), abs=0.005)
        assert torch.equal(weights[key] == 0, expected == 0)


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [
        ("llama", {"model_type": "gemma"}, '"gemma" is not supported; use bert, gpt2, llama'),
        ("llama", {"quantization_config": {"bits": 4}}, "'quantization_config'"),
        ("llama", {"auto_map": {"AutoModel": "code.Model"}}, "'auto_map'"),
        ("llama", {"transformers_weights": "ema.safetensors"}, "'transformers_weights'"),
        ("llama", {"is_causal": False}, "'is_causal'"),
        ("llama", {"hidden_act": "mish"}, "'hidden_act'.*'mish'"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", rope("dynamic", factor=2.0), 'rope_type "dynamic"'),
        ("llama", {"num_key_value_heads": 3}, "3 key heads do not divide"),
        ("llama", {"hidden_size": "48"}, "'hidden_size' must be an integer"),
        ("llama", {"num_hidden_layers": 1}, 'has the tensor "model.layers.1'),
        ("llama", {"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        (
            "llama",
            {"vocab_size": VOCABULARY + 1},
            r"shape \[101, 48\], but config.json implies \[102, 48\]",
        ),
        ("llama", {"tie_word_embeddings": True}, "differs from the embedding"),
        ("gpt2", {"add_cross_attention": True}, "'add_cross_attention'"),
        ("opt", {"layerdrop": 0.1}, "'layerdrop'"),
        ("qwen3", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, family, settings, message):
    make_model(tmp_path / "in", family)
    make_ids(tmp_path / "ids.npy", 2, 30)
    edit_config(tmp_path / "in", **settings)
    with pytest.raises(lambent.Error, match=message):
        evaluate(tmp_path)


def test_a_tied_weight_may_be_stored_under_the_heads_name(tmp_path):
    model = make_model(tmp_path / "in", "gpt2")
    ids = make_ids(tmp_path / "ids.npy", 2, 30)
    tensors = load_file(tmp_path / "in/model.safetensors")
    tensors["lm_head.weight"] = tensors.pop("transformer.wte.weight")
    save_file({k: v.clone() for k, v in tensors.items()}, tmp_path / "in/model.safetensors")
    assert_close(evaluate(tmp_path), model(input_ids=ids, labels=ids).loss.item())
