"""The same search for every optimizer, with each trial recorded so that a study can resume."""

import json
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Trial(NamedTuple):
    optimizer: str
    lr: float  # at the smallest batch; the recipe scales it
    batch: int
    seed: int = 0


@dataclass(frozen=True)
class Experiment:
    title: str
    measure: str
    batches: list[int]
    first_guesses: dict[str, float]  # each optimizer's learning rate
    seeds: int
    shown: tuple[float, float]  # the scores that the picture has room for
    run: Callable[[Trial], tuple[float, float]]  # on one core, to validation and test scores
    merit: Callable[[float], float]  # of a score; more is better, and all failed runs tie
    holds: Callable[[float, float], bool]  # whether a score is as good as the small batch's


class Outcome(NamedTuple):
    lr: float
    tests: list[float]  # for each seed

    @property
    def score(self) -> float:
        return statistics.mean(self.tests)


Case = tuple[str, int]  # an optimizer and a batch
Outcomes = dict[Case, Outcome]


class Search:
    def __init__(self, experiment: Experiment, log: Path) -> None:
        self._experiment, self._log = experiment, log
        lines = map(json.loads, log.read_text().splitlines()) if log.exists() else []
        self._done = {Trial(*line[:4]): (line[4], line[5]) for line in lines}

    def _scores(self, trial: Trial) -> tuple[float, float]:
        if trial not in self._done:
            self._done[trial] = self._experiment.run(trial)
            with self._log.open("a") as file:
                print(json.dumps([*trial, *self._done[trial]]), file=file)
            print(trial, *self._done[trial], flush=True)
        return self._done[trial]

    def _best_lr(self, case: Case, lr: float) -> float:
        """Halves or doubles it until both neighbours do worse on the validation split."""

        def merit(rate: float, seeds: int = 1) -> float:
            scores = (self._scores(Trial(case[0], rate, case[1], s))[0] for s in range(seeds))
            return statistics.mean(map(self._experiment.merit, scores))

        while (best := max(lr / 2, lr, lr * 2, key=merit)) != lr:
            lr = best
        # The first seed may have been lucky at the edge of stability.
        seeds = self._experiment.seeds
        while merit(lr, seeds) < merit(lr / 2) and merit(lr, seeds) < merit(lr / 2, seeds):
            lr /= 2
        return lr

    def _outcome(self, case: Case, lr: float) -> Outcome:
        seeds = range(self._experiment.seeds)
        return Outcome(lr, [self._scores(Trial(case[0], lr, case[1], seed))[1] for seed in seeds])

    def at_rates_of(self, others: Outcomes) -> Outcomes:
        """With the learning rates that another search found for this experiment's batches."""
        cases = [case for case in others if case[1] in self._experiment.batches]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as cores:
            found = cores.map(lambda case: self._outcome(case, others[case].lr), cases)
            return dict(zip(cases, found, strict=True))

    def run(self) -> tuple[Outcomes, Outcomes]:
        """With the smallest batch's learning rate and the recipe, and tuned at each batch."""
        guesses, batches = self._experiment.first_guesses, self._experiment.batches
        cases = [(optimizer, batch) for batch in batches for optimizer in guesses]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as cores:
            found = cores.map(
                lambda name: self._best_lr((name, batches[0]), guesses[name]), guesses
            )
            base = dict(zip(guesses, found, strict=True))
            rates = list(cores.map(lambda case: self._best_lr(case, base[case[0]]), cases))
            tuned = list(cores.map(self._outcome, cases, rates))
            recipe = list(cores.map(lambda case: self._outcome(case, base[case[0]]), cases))
        return dict(zip(cases, recipe, strict=True)), dict(zip(cases, tuned, strict=True))
