"""Creates .venv if need be, and installs one set of requirements: build, test or lint."""

import importlib.util
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"


def create() -> None:
    venv.create(VENV, with_pip=True, symlinks=True, upgrade_deps=True)
    torch = importlib.util.find_spec("torch")
    if torch and torch.origin:
        # A path file, since system-site-packages would miss a torch in another environment.
        packages = Path(torch.origin).parent.parent
        (next(VENV.glob("lib/*/site-packages")) / "torch.pth").write_text(f"{packages}\n")
        print(f"Using the torch in {packages}.")
    else:
        print(
            "No torch is installed, so pip fetches it: about 3 GB. The README shows a smaller one."
        )


def requirements(name: str) -> list[str]:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    if name != "build":
        return list(settings["project"]["optional-dependencies"][name])
    tools = ["cmake>=3.25.2", "ninja"]
    return [*tools, *settings["build-system"]["requires"], *settings["project"]["dependencies"]]


if __name__ == "__main__":
    if not (VENV / "bin/pip").exists():
        create()
    print(f"Installing the {sys.argv[1]} requirements into .venv: up to 3 minutes.", flush=True)
    command = [f"{VENV}/bin/python", "-m", "pip", "install", "--quiet", *requirements(sys.argv[1])]
    sys.exit(subprocess.run(command, check=False).returncode)
