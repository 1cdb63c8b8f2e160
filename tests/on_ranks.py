"""Runs a job under a layout, and holds it to the one-process result."""

import tempfile
from typing import NamedTuple

from lambent.distributed import fork
from lambent.native import core
from matching import assert_close, assert_gradients_match, assert_weights_match
from tiny_models import job, step

from lambent import ranks


class Record(NamedTuple):
    lines: list
    initial: dict
    gradients: dict  # of the first step
    weights: dict


def record(**options):
    """Ten steps unless told otherwise. Every rank must report the very same lines."""
    with tempfile.TemporaryDirectory() as out:
        planned = job(**options, out=out)

        def on_rank(cluster):
            run = core.Trainer(planned, cluster)
            initial, lines = run.weights(), [step(run)]
            gradients = run.gradients()
            lines += [step(run) for _ in range(run.steps - 1)]
            weights = run.weights()
            tensors = (
                {n: x.cpu() for n, x in each.items()} for each in (initial, gradients, weights)
            )
            return Record(lines, *tensors) if cluster.rank == 0 else lines

        # As a job starts its ranks, with NCCL if there are cards enough. A single one forks too.
        where = {"device": options.get("device", "cpu"), "timeout": 60}
        alone = planned.ranks == 1
        first, *others = fork(on_rank, 1, 60) if alone else ranks.run(on_rank, planned.ranks, where)
    assert all(lines == first.lines for lines in others)
    return first


def assert_same_run(ours, theirs):
    assert all(weight.equal(theirs.initial[name]) for name, weight in ours.initial.items())
    assert_gradients_match(ours.gradients, theirs.gradients)
    for a, b in zip(ours.lines, theirs.lines, strict=True):
        assert a["tokens"] == b["tokens"]
        assert_close(a["loss"], b["loss"])
        assert_close(a["grad_norm"], b["grad_norm"])
        for kind, ratio in b.get("trust_ratios", {}).items():
            assert abs(a["trust_ratios"][kind] - ratio) <= 1e-3 * ratio
    assert_weights_match(ours.weights, theirs.weights, theirs.initial)
