"""Small BERTs and ViTs, their data, and the masks that a run draws."""

import json
import tempfile

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(96))]
PAD, _, CLS, SEP, MASK = range(5)
_SIZES = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 12}
_SIZES |= {"intermediate_size": 70, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def _make(folder, kind, **settings):
    torch.manual_seed(0)
    model = kind(kind.config_class(**_SIZES | settings, attn_implementation="eager"))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained(folder)
    return model


def make_bert(folder, kind=transformers.BertForMaskedLM, **settings):
    model = _make(folder, kind, vocab_size=len(WORDS), max_position_embeddings=80, **settings)
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    return model


def make_vit(folder, kind=transformers.ViTForImageClassification, **settings):
    return _make(folder, kind, **{"image_size": 20, "patch_size": 5} | settings)


def sentences(count, longest=30, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(random.choice(WORDS[5:], random.integers(1, longest))) for _ in range(count)]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_images(folder, classes, each, size=(31, 23)):
    """Noise, tinted by class. Returns the paths in name order."""
    random, paths = np.random.default_rng(0), []
    for number, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for index in range(each):
            values = random.integers(128, size=(*size, 3), dtype=np.uint8)
            values[..., number % 3] += 127
            paths.append(folder / name / f"{index:03}.png")
            Image.fromarray(values).save(paths[-1])
    return sorted(paths)


def gradients_by_stored_name(model, loss):
    """transformers renames some tensors as it loads them, so let it save them."""
    loss.backward()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(parameter.grad)
        model.save_pretrained(folder)
        return {name: x.clone() for name, x in load_file(f"{folder}/model.safetensors").items()}


def _scramble(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def _key(bits, *path):
    for part in path:
        for index in [len(part), *part.encode()] if isinstance(part, str) else [part]:
            bits = _scramble(bits ^ _scramble(~index % 2**64))
    return bits


def masked(ids, special, mask, vocabulary, path=("masks", 0), rate=0.15):
    """The inputs and labels for rows of ids: in an epoch, or with the path ("held out",)."""
    inputs, labels = ids.clone(), torch.full_like(ids, -100)
    for row, column in np.ndindex(*ids.shape):
        key = _key(_scramble(0), *path, row, column)
        draw = (key >> 11) / 2**53 / rate
        if draw < 1 and ids[row, column].item() not in special:
            labels[row, column] = ids[row, column]
            if draw < 0.9:
                inputs[row, column] = mask if draw < 0.8 else _key(key, 0) % vocabulary
    return inputs, labels
