"""Checks that includes point downward only, and that the lowest layers need no torch."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src/lambent"
# From the bottom up. Folders on one level do not include each other.
LEVELS = [
    {"base"},
    {"kernels"},
    {"tensor"},
    {"mesh", "io"},
    {"ops"},
    {"state", "reuse"},
    {"optim", "parallel"},
    {"nn", "operators"},
    {"models"},
    {"engine", "video"},
    {"plan"},
    {"train"},
]
LEVEL = {folder: index for index, folders in enumerate(LEVELS) for folder in folders}
WITHOUT_TORCH = ("base/", "kernels/cpu/", "kernels/formulas/")


def faults(name: str, text: str) -> Iterator[str]:
    folder = name.split("/")[0]
    if folder not in LEVEL:
        yield f"{name}: its folder has no level"
        return
    for included in re.findall(r'^#include ["<](.+)[">]', text, re.MULTILINE):
        top, _, rest = included.partition("/")
        other = rest.split("/")[0]
        if top == "lambent" and other != folder and LEVEL[other] >= LEVEL[folder]:
            yield f"{name}: {included} is not below it"
        if top in ("ATen", "c10", "torch") and name.startswith(WITHOUT_TORCH):
            yield f"{name}: {included} needs torch"
        if (
            included == "lambent/base/json.h"
            and name.endswith(".h")
            and "For Lambent's own" not in text
        ):
            yield f"{name}: users of this header would need nlohmann/json"


if __name__ == "__main__":
    files = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".h", ".cpp", ".cu"))
    found = [f for p in files for f in faults(p.relative_to(SOURCES).as_posix(), p.read_text())]
    sys.exit("\n".join(found) or None)
