"""The C++ interface, beside LibTorch's own optimizers and attention."""

import subprocess
import tempfile
from pathlib import Path

from lambent.info import info
from timing import Machine, heading, row


def run(_: Machine, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as build:
        settings = ["-DCMAKE_BUILD_TYPE=Release", f"-DLambent_DIR={info(cmake_dir=True)}"]
        subprocess.check_output(["cmake", Path(__file__).parent / "cpp", "-B", build, *settings])
        subprocess.check_output(["cmake", "--build", build])
        printed = subprocess.check_output([f"{build}/from_cpp", str(rounds)], text=True)
    heading("From C++", ["", "ms", "Speed-up over LibTorch's"])
    for name, ours, theirs in (line.split("\t") for line in printed.splitlines()):
        row([name, f"{1000 * float(ours):.3g}", f"{float(theirs) / float(ours):.2f}x"])
