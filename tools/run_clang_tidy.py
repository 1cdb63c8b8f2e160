"""Runs clang-tidy on every C++ file of a build, on all cores.

Parsing torch's headers takes most of the time, so the files of a folder are checked as one unit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def sources(compiled: Path) -> list[Path]:
    """The file, or those that CMake has joined in it."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'#include "(.+)"', compiled.read_text())]


def units(build: Path) -> dict[Path, tuple[list[str], list[str]]]:
    """Each folder's files and flags. Kernels are built many times; the last has the most code."""
    files: dict[Path, dict[str, None]] = defaultdict(dict)
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *words = shlex.split(re.sub(r" -o \S+ -c \S+$", "", entry["command"]))
        if "nvcc" in compiler:
            continue  # checked as the stand-in card builds it
        for path in sources(Path(entry["file"])):
            if not path.is_relative_to(ROOT) or path.is_relative_to(build):
                continue
            # Python modules cannot share a unit, and CUDA sources share one only with each other.
            alone = "PYBIND11_MODULE" in path.read_text()
            unit = path if alone else path.with_name(path.parent.name + path.suffix)
            files[unit][str(path)] = None
            flags[unit] = [word for word in words if word not in ("-fopenmp", "-Werror")]
    programs = [*ROOT.glob("*/cpp/main.cpp"), *ROOT.glob("tests/fuzz/*.cpp")]  # built on their own
    return {unit: (list(files[unit]), flags[unit]) for unit in files} | {
        path: ([str(path)], flags[ROOT / "tests/cpp/cpp.cpp"]) for path in programs
    }


def check(joined: Path, files: list[str], flags: list[str]) -> bool:
    joined.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(joined), "--"]
    result = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    build = Path(sys.argv[1]).resolve()
    (build / "tidy").mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        checks = [
            threads.submit(check, build / "tidy" / f"{number}-{unit.stem}.cpp", files, flags)
            for number, (unit, (files, flags)) in enumerate(units(build).items())
        ]
    sys.exit(not all(done.result() for done in checks))
