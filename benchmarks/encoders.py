"""A training step of BERT and of ViT in one process."""

import re
import shutil
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import contenders
import numpy as np
import torch
import transformers
from lambent.native import core
from timing import Machine, Task, alternate, heading, row
from workers import Workers

from lambent import hub

_BERT = "google-bert/bert-base-uncased"
_SMALL = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4}
_CASES: dict[str, tuple[Any, int, int | None]] = {
    "BERT-base": (transformers.BertConfig(), 16, 128),
    "BERT-base, sentences": (transformers.BertConfig(), 32, None),
    "BERT, 4 layers of 256": (transformers.BertConfig(**_SMALL, intermediate_size=1024), 32, 128),
    "ViT-base": (
        transformers.ViTConfig(num_labels=1000, architectures=["ViTForImageClassification"]),
        8,
        197,
    ),
}


def _sentences(count: int) -> Any:
    """Drawn from the prose of Python's language reference, and padded to the longest."""
    paragraphs = [p for p in "\n\n".join(topics.values()).split("\n\n") if p[:1].isupper()]
    prose = " ".join(" ".join(p.split()) for p in paragraphs if p.endswith("."))
    drawn = np.random.default_rng(0).choice(re.split(r"(?<=\.) (?=[A-Z])", prose), count)
    tokenizer = transformers.AutoTokenizer.from_pretrained(_BERT)
    return tokenizer(list(drawn), padding=True, return_tensors="np").input_ids


def _write_job(folder: Path, config: Any, batch: int, length: int | None) -> str:
    """Returns the batch's description."""
    config.save_pretrained(folder)
    random = np.random.default_rng(0)
    if config.model_type == "vit":
        np.save(folder / "ids.npy", random.integers(256, size=(batch, 224, 224, 3), dtype=np.uint8))
        np.save(folder / "ids.labels.npy", random.integers(1000, size=batch))
        return f"{batch} images"
    shutil.copy(hub.locate(_BERT, weights=False) / "vocab.txt", folder)
    ids = random.integers(1000, 30000, size=(batch, length)) if length else _sentences(batch)
    np.save(folder / "ids.npy", ids)
    return f"{batch} x {ids.shape[1]}" + ("" if length else f", {np.mean(ids == 0):.0%} padding")


def _ours(folder: Path) -> Task:
    return core.Trainer(contenders.plan(folder, micro_batch=None), core.Cluster()).step


def _peer(folder: Path, compiled: bool) -> Task:
    torch.manual_seed(0)
    config, x = transformers.AutoConfig.from_pretrained(folder), contenders.ids_in(folder)
    if config.model_type == "vit":
        model = transformers.ViTForImageClassification(config)
        labels = torch.from_numpy(np.load(folder / "ids.labels.npy"))
        inputs = {
            "pixel_values": (x.permute(0, 3, 1, 2) / 127.5 - 1).contiguous(),
            "labels": labels,
        }
    else:
        model = transformers.BertForMaskedLM(config)
        chosen = (torch.rand(x.shape) < 0.15) & (x > 103)
        inputs = {"input_ids": x.masked_fill(chosen, 103), "labels": x.masked_fill(~chosen, -100)}
        if not x.all():
            inputs["attention_mask"] = x > 0
    return contenders.peer_step(torch.compile(model) if compiled else model, "auto", **inputs)


def run(_: Machine, rounds: int) -> None:
    heading("BERT and ViT", ["Model", "Batch", "s", "Eager s", "torch.compile s", "Speed-up"])
    for name, case in _CASES.items():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            batch = _write_job(folder, *case)
            tasks = [partial(_ours, folder), *(partial(_peer, folder, c) for c in (False, True))]
            workers = {str(i): stack.enter_context(Workers(task)) for i, task in enumerate(tasks)}
            ours, *peers = alternate(workers, rounds).values()
        row([name, batch, *(f"{s:.3f}" for s in (ours, *peers)), f"{min(peers) / ours:.2f}x"])
