"""`lambent plan`."""

import json
import shlex
from typing import Any

from lambent import hub
from lambent.options import resolve

Plan = dict[str, Any]


def plan(**given: Any) -> list[Plan]:
    """The layouts that fit, best first. The `options` of each are keywords for `train`."""
    options = resolve("plan", given)
    folder = hub.locate(options["model"], weights=False)
    from lambent.native import core

    plans: list[Plan] = json.loads(core.plan(json.dumps(options), folder))
    for entry in plans:
        words = f"lambent train --model {shlex.quote(options['model'])} --data DATA --out OUT"
        entry["command"] = f"{words} {entry.pop('flags')}"
    return plans


def table(plans: list[Plan]) -> str:
    largest = max(entry["peak_bytes"] for entry in plans)
    unit, scale = ("GiB", 2**30) if largest >= 2**30 else ("MiB", 2**20)

    def cells(number: int, entry: Plan) -> dict[str, object]:
        o = entry["options"]
        sizes = entry["memory"] | {"all": entry["peak_bytes"], "sent": entry["sent_bytes"]}
        if dry := entry.get("dry_run"):
            sizes |= {"dry: all": dry["peak_bytes"], "dry: sent": dry["sent_bytes"]}
        return {
            "": number,
            "pipeline": o["pipeline"],
            "data": entry["data"],
            **{name: o[name] for name in ("sequence", "tensor", "zero")},
            "micro": o["micro_batch"],
            "recompute": "yes" if o["recompute"] else "no",
            **{name: f"{size / scale:,.1f}" for name, size in sizes.items()},
            "bubble": f"{entry['bubble']:.0%}",
            "seconds": f"{entry['seconds']:,.{1 if entry['seconds'] >= 10 else 3}f}",
        }

    rows = [cells(*numbered) for numbered in enumerate(plans, 1)]
    columns = [[name, *(str(row[name]) for row in rows)] for name in rows[0]]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(
        [
            f"Predicted for a step, on the worst rank. Sizes are in {unit}.\n",
            *map("  ".join, zip(*padded, strict=True)),
            "",
            *(f"{number}  {entry['command']}" for number, entry in enumerate(plans, 1)),
        ]
    )
