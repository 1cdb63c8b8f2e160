"""Times Lambent beside its peers, in turns. docs/benchmarks.md has the method."""

import argparse
import importlib
import platform

import torch
from lambent.native import core
from timing import Machine

from lambent import devices

SUITES = [
    "optimizers",
    "attention",
    "step",
    "encoders",
    "boosted",
    "inference",
    "untuned",
    "jobs",
    "growth",
    "from_cpp",
    "collectives",
    "data",
    "parallel",
    "pipeline",
    "offload",
    "costs",
    "video",
    "tuned",
]
ON_A_CARD = ["optimizers", "step", "video"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"Any of {', '.join(SUITES)}. Default: all.")
    parser.add_argument("--rounds", type=int, default=5, help="Turns that each contender takes.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    machine = Machine(devices.choose(options.device))
    suites = ON_A_CARD if machine.on_card else SUITES
    if unknown := set(options.suites) - set(suites):
        parser.error(f"there is no suite {unknown.pop()!r} for this device")
    print(
        f"torch {torch.__version__}, {platform.machine()}, {core.instruction_set()}, "
        f"{torch.get_num_threads()} threads, {machine.precision}"
    )
    for suite in options.suites or suites:
        importlib.import_module(suite).run(machine, options.rounds)


if __name__ == "__main__":
    main()
