"""The study's tables and its picture."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure

from study.tuning import Experiment, Outcomes

_NAMES = {"sgd": "SGD", "lars": "LARS", "adamw": "AdamW", "lamb": "LAMB"}
_COLOURS = {"sgd": "C7", "lars": "C2", "adamw": "C0", "lamb": "C3"}
_VIEWS = ["the recipe, untuned", "tuned at each batch"]


def largest_batch(experiment: Experiment, outcomes: Outcomes, optimizer: str) -> int:
    """Up to which every batch holds the smallest one's score."""
    small = outcomes[optimizer, experiment.batches[0]].score
    holding = itertools.takewhile(
        lambda batch: experiment.holds(outcomes[optimizer, batch].score, small), experiment.batches
    )
    return max(holding)


def tables(experiment: Experiment, *views: Outcomes) -> str:
    lines = []
    for view, outcomes in zip(_VIEWS, views, strict=True):
        rows = [["", *(f"{batch:,}" for batch in experiment.batches), "Holds up to"]]
        rows.append(["---"] * len(rows[0]))
        for name in experiment.first_guesses:
            base = outcomes[name, experiment.batches[0]].lr
            found = [outcomes[name, batch] for batch in experiment.batches]
            cells = [f"{o.score:#.3g}" + f" (x{o.lr / base:g})" * (o.lr != base) for o in found]
            limit = largest_batch(experiment, outcomes, name)
            rows.append([f"{_NAMES[name]}, lr {base:g}", *cells, f"{limit:,}"])
        lines += [f"\n{experiment.title}, {experiment.measure}: {view}\n"]
        lines += [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join(lines)


def draw(results: list[tuple[Experiment, Outcomes, Outcomes]], picture: Path) -> None:
    figure = Figure(figsize=(10, 3.5 * len(results)), layout="constrained")
    grid = figure.subplots(len(results), 2, sharey="row", squeeze=False)
    for panels, (experiment, *views) in zip(grid, results, strict=True):
        batches = experiment.batches
        for panel, view, outcomes in zip(panels, _VIEWS, views, strict=True):
            for name in experiment.first_guesses:
                found = [outcomes[name, batch] for batch in batches]
                colour = _COLOURS[name]
                panel.plot(batches, [o.score for o in found], "o-", c=colour, label=_NAMES[name])
                lows, highs = ([pick(o.tests) for o in found] for pick in (min, max))
                panel.fill_between(batches, lows, highs, color=colour, alpha=0.15, linewidth=0)
            panel.set(title=f"{experiment.title}: {view}", xlabel="batch", xscale="log")
            panel.title.set_fontsize("medium")
            panel.set_xticks(batches, [f"{batch:,}" for batch in batches])
            panel.minorticks_off()
            panel.grid(alpha=0.3)
        panels[0].set(ylabel=experiment.measure, ylim=experiment.shown)
        panels[0].legend()
    figure.savefig(picture, dpi=100)
