"""Builds lenet.cpp against the installed package, and runs it."""

import gzip
import os
import subprocess
from dataclasses import replace
from pathlib import Path

from lambent.info import info

from study.tuning import Experiment, Trial

DATA = Path("/usr/share/datasets/fashion-mnist")
PACKAGE = "dataset-fashion-mnist"
_BATCHES = [256 << doublings for doublings in range(7)]
_EPOCHS = 12
_WARMUP = 1 / 320  # the recipe makes it a fifth at the largest batch, as in the LAMB paper
_ONE_CORE = {
    "OMP_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),  # page faults would take a quarter of the time
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
}


def longer(folder: Path) -> Experiment:
    """One large batch for four times the epochs, to tell too few steps from too large a batch."""
    return replace(experiment(folder, 4 * _EPOCHS), batches=[4096], seeds=1)


def experiment(folder: Path, epochs: int = _EPOCHS) -> Experiment:
    for packed in DATA.glob("*.gz"):
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    settings = ["-DCMAKE_BUILD_TYPE=Release", f"-DLambent_DIR={info(cmake_dir=True)}"]
    subprocess.run(["cmake", "-S", Path(__file__).parent, "-B", folder, *settings], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)

    def run(trial: Trial) -> tuple[float, float]:
        recipe = [trial.optimizer, trial.lr, _WARMUP, _BATCHES[0]]
        command = [folder / "lenet", folder, *recipe, trial.batch, epochs, trial.seed]
        output = subprocess.check_output(list(map(str, command)), env=os.environ | _ONE_CORE)
        validation, test = (100 * float(word) for word in output.split())
        return validation, test

    return Experiment(
        title="LeNet on Fashion-MNIST",
        measure="test accuracy, %",
        batches=_BATCHES,
        first_guesses={"sgd": 0.1, "lars": 10, "adamw": 0.005, "lamb": 0.02},
        seeds=2,
        shown=(70, 92),
        run=run,
        merit=lambda accuracy: max(accuracy, 20),
        holds=lambda accuracy, small: accuracy >= small - 1,
    )
