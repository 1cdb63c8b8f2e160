"""Small transformers models of each family, and a way to step our trainer on them."""

import json

import numpy as np
import torch
import transformers
from lambent.inputs import JobFiles
from lambent.native import core
from lambent.options import resolve

transformers.logging.disable_progress_bar()

VOCABULARY = 101

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 160,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_LLAMA = {"intermediate_size": 70, "num_key_value_heads": 2}
_FAMILIES = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "opt": {"ffn_dim": 70, "dropout": 0.0},
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 20},
}


def make_model(folder, family="llama", save=None, **settings):
    """Saves and returns a model in which no weight has a neutral value."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | _FAMILIES[family] | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained(folder, **save or {})
    return model


def make_ids(path, *shape, vocabulary=VOCABULARY):
    ids = np.random.default_rng(0).integers(vocabulary, size=shape)
    np.save(path, ids)
    return torch.from_numpy(ids)


def job_with_dropout(folder):
    """The options of a run, but for its length. Its batches do not divide its data."""
    make_model(folder / "in", "gpt2", attn_pdrop=0.1, embd_pdrop=0.1, resid_pdrop=0.1)
    make_ids(folder / "ids.npy", 23, 40)
    files = {"model": folder / "in", "data": folder / "ids.npy", "out": folder / "out"}
    return files | {"precision": "fp32", "batch": 5, "lr": 0.01}


def job(**given):
    defaults = {"precision": "fp32", "device": "cpu", "eval_split": 0, "steps": 10, "warmup": 0}
    options = resolve("train", defaults | given)
    return core.TrainJob(json.dumps(options), JobFiles(options).for_core(), None)


def trainer(**given):
    return core.Trainer(job(**given), core.Cluster())


def step(run):
    return json.loads(run.step())


def loss_and_gradients(model, ids):
    model.zero_grad()
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    return loss.item(), {name: p.grad for name, p in model.named_parameters()}
