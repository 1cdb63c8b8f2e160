"""Builds Lambent on a machine with a card, tests it there, sanitizes its kernels and times it.

It needs no network, installs nothing outside build/card, and uses the packages of the Python that
runs it. `--download DIR`, on a machine with a network, fetches the few that GPU images tend to
lack, and `--wheels DIR` uses them.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/card"
SITE = BUILD / "site"
OFTEN_MISSING = ["nlohmann-json", "diffusers", "importlib_metadata", "backports.zstd", "av"]
PIP = [sys.executable, "-m", "pip", "--quiet"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]

Command = list[str | Path]


def commands(options: argparse.Namespace) -> dict[str, list[Command]]:
    install: Command = [*PIP, "install", "--no-index", "--no-deps", "--upgrade", "--target", SITE]
    settings = [f"build-dir={BUILD / 'cmake'}", "cmake.define.LAMBENT_CUDA=ON"]
    if options.card == "stand-in":
        settings.append("cmake.define.LAMBENT_STAND_IN=ON")
    wheels = sorted(Path(options.wheels).glob("*.whl")) if options.wheels else []
    tests: Command = [*PYTEST, f"--card={options.card}"]
    # torch's caching allocator would hide an access just past a tensor.
    sanitizer: Command = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer"]
    sanitizer += ["--error-exitcode=1", "--kernel-name", "kns=lambent"]
    ours = ["tests/card/test_kernels.py", "tests/test_ops.py", "tests/test_optimizers.py"]
    small: Command = [*tests, *ours, "-k", "kernels and not attention and not survive"]
    benchmark: Command = [sys.executable, "benchmarks/run.py", "--device=cuda"]
    return {
        "build": [
            *([[*install, *wheels]] if wheels else []),
            [*install, "--no-build-isolation", *(f"--config-settings={s}" for s in settings), "."],
        ],
        "info": [[sys.executable, "-m", "lambent", "info"]],
        "tests": [tests],
        "sanitizer": [[*sanitizer, f"--tool={tool}", *small] for tool in ("memcheck", "racecheck")],
        "benchmarks": [[*benchmark, suite] for suite in ("optimizers", "step", "video")],
        "aten": [["env", "LAMBENT_CUDA_KERNELS=0", *benchmark, "optimizers", "step"]],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="build, info, tests, sanitizer, benchmarks, aten")
    parser.add_argument("--download", metavar="DIR")
    parser.add_argument("--python-version", default="3.12", help="of the machine, for --download")
    parser.add_argument("--wheels", metavar="DIR")
    parser.add_argument("--card", choices=["cuda", "stand-in"], default="cuda")
    options = parser.parse_args()
    if options.download:
        target = ["--only-binary=:all:", f"--python-version={options.python_version}"]
        fetch = [*PIP, "download", "--no-deps", *target, "--dest", options.download, *OFTEN_MISSING]
        sys.exit(subprocess.run(fetch, check=False).returncode)

    parts = commands(options)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(SITE), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "PYTHONUNBUFFERED": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        "LAMBENT_CUDA_KERNELS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    failed = []
    for name in options.parts or parts:
        start = time.monotonic()
        runs = [subprocess.run(c, cwd=ROOT, env=environment, check=False) for c in parts[name]]
        if any(run.returncode for run in runs):
            failed.append(name)
        print(
            f"{name}: {'FAILED' if name in failed else 'passed'}, {time.monotonic() - start:.0f} s"
        )
        if "build" in failed:
            break
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
