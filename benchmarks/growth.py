"""How the command's time and memory grow with ten times the work."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from shapes import llama
from timing import Machine, heading, row
from workers import resident_peak

# The peak that wait4 gives starts from the parent's.
_THEN_STATUS = "from lambent.cli import main; main(); print(open('/proc/self/status').read())"


def _command(folder: Path, *words: object) -> tuple[float, float]:
    """Seconds and the resident peak in MiB."""
    start = time.perf_counter()
    status = subprocess.check_output(
        [sys.executable, "-c", _THEN_STATUS, *map(str, words)],
        cwd=folder,
        env=os.environ | {"LAMBENT_CACHE": "cache"},
        stderr=subprocess.DEVNULL,
        text=True,
    )
    return time.perf_counter() - start, resident_peak(status) / 2**20


def _train(folder: Path, layers: int = 4, context: int = 512, steps: int = 5) -> list[float]:
    """The command's seconds and peak, the median step's seconds, and the tensors' peak."""
    llama(2048, 128, layers, 2, 2, 384).save_pretrained(folder / "model")
    out = Path(tempfile.mkdtemp(dir=folder))
    flags = [f"--context={context}", f"--steps={steps}", "--batch=1", "--eval-split=0"]
    whole = _command(folder, "train", "--model=model", "--data=ids.npy", "--out", out, *flags)
    lines = list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
    step = float(np.median([line["seconds"] for line in lines]))
    return [*whole, step, lines[-1]["peak_bytes"] / 2**20]


def _prepare(folder: Path, copies: int) -> list[float]:
    (folder / "text.txt").write_text("\n\n".join(topics.values()) * copies)
    return [*_command(folder, "prepare", "--model=openai-community/gpt2", "--data=text.txt")]


def run(_machine: Machine, _rounds: int) -> None:
    heading("Ten times the work", ["", "The command: s", "MiB", "A step: s", "Its tensors' MiB"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "ids.npy", np.random.default_rng(0).integers(2048, size=1 << 22))
        cases = {
            "Tokenising 20 MB → 200 MB": [_prepare(folder, copies) for copies in (43, 430)],
            "A context of 2,048 → 20,480": [_train(folder, context=n) for n in (2048, 20480)],
            "32 layers → 320": [_train(folder, layers=n) for n in (32, 320)],
            "200 steps → 2,000": [_train(folder, steps=n) for n in (200, 2000)],
        }
    for title, (usual, large) in cases.items():
        cells = [f"{a:.4g} → {b:.4g}" for a, b in zip(usual, large, strict=True)]
        row([title, *cells, *[""] * (4 - len(cells))])
