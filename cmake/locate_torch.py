"""Prints the folder of the torch that this interpreter's user imports, without importing it."""

import importlib.util
import subprocess
import sys


def locate() -> str:
    """The folder, or an empty string."""
    if not sys.flags.ignore_environment:
        # pip isolates a build through PYTHONPATH: a child that ignores it sees the user's packages.
        child = subprocess.run([sys.executable, "-E", __file__], capture_output=True, check=True)
        if folder := child.stdout.decode().strip():
            return folder
    spec = importlib.util.find_spec("torch")
    return spec.submodule_search_locations[0] if spec and spec.submodule_search_locations else ""


if __name__ == "__main__":
    print(locate())
