"""A small BERT on Python's documentation, through `lambent train`'s options."""

import json
import math
import os
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

import lambent
from study.tuning import Experiment, Trial

DATA = Path("/usr/share/doc/python3/html/_sources")
PACKAGE = "python3-doc"
_BATCHES = [16 << doublings for doublings in range(6)]
_CONTEXT = 32
_TOKENS = 8 << 20
_WARMUP = 1 / 160  # a fifth at the largest batch
_CONFIG = {
    "model_type": "bert",
    "vocab_size": 2048,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 512,
    "max_position_embeddings": _CONTEXT,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}


def _write_splits(folder: Path) -> None:
    """By file: one in twenty to validate, and one to test."""
    texts: dict[str, list[str]] = {"validation": [], "test": [], "training": []}
    for path in sorted(DATA.rglob("*.txt")):
        split = list(texts)[min(zlib.crc32(path.name.encode()) % 20, 2)]
        texts[split].append(json.dumps({"text": " ".join(path.read_text("utf-8").split())}))
    for split, lines in texts.items():
        (folder / f"{split}.jsonl").write_text("\n".join(lines))


def _run(folder: Path, trial: Trial) -> tuple[float, float]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as out:
        model = lambent.train(
            model=folder,
            data=folder / "training.jsonl",
            out=out,
            eval_split=0,
            steps=_TOKENS // (trial.batch * _CONTEXT),
            warmup=_WARMUP,
            weight_decay=0.01,
            tuned_batch=_BATCHES[0],
            device="cpu",
            **trial._asdict(),
        ).model
        validation, test = (
            lambent.evaluate(model=model, data=folder / f"{split}.jsonl", device="cpu")["loss"]
            for split in ("validation", "test")
        )
    return validation, test


def experiment(folder: Path) -> Experiment:
    (folder / "config.json").write_text(json.dumps(_CONFIG))
    _write_splits(folder)
    processes = ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn"))
    return Experiment(
        title="BERT on Python's documentation",
        measure="test loss",
        batches=_BATCHES,
        first_guesses={"adamw": 0.001, "lamb": 0.005},
        seeds=1,
        shown=(3, 4.3),
        run=lambda trial: processes.submit(_run, folder, trial).result(),
        merit=lambda loss: -loss if math.isfinite(loss) else -math.inf,
        holds=lambda loss, small: loss <= 1.02 * small,
    )
