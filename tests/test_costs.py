"""What a layout costs a rank, in memory and in bytes sent, against the formulas in the docs."""

import tempfile

import pytest
import transformers
from lambent.distributed import fork
from lambent.native import core
from tiny_models import job, make_ids, step

WIDTH, LENGTH, BATCH = 96, 192, 4


def costs(folder, layers, length=LENGTH, batch=BATCH, width=WIDTH, **layout):
    """The second step's line, for a GPT-2 in fp32. Its peak leaves out what the tests hold."""
    transformers.GPT2Config(
        vocab_size=96,
        n_embd=width,
        n_layer=layers,
        n_head=8,
        n_positions=length,
        bos_token_id=0,
        eos_token_id=0,
    ).save_pretrained(folder)
    make_ids(folder / "ids.npy", batch, length, vocabulary=96)
    planned = job(
        model=folder,
        data=folder / "ids.npy",
        out=tempfile.mkdtemp(dir=folder),
        batch=batch,
        micro_batch=batch,
        **layout,
    )

    def on_rank(cluster):
        inherited = core.pooled_bytes()
        run = core.Trainer(planned, cluster)
        fixed = core.pooled_bytes() - inherited
        line = [step(run), step(run)][1]
        return line | {"peak": line["peak_bytes"] - inherited, "fixed": fixed}

    return fork(on_rank, planned.ranks, 60)[0]


ACTIVATIONS, WEIGHTS = BATCH * LENGTH * WIDTH, 12 * WIDTH**2


def grid(rows, columns):
    return ((columns - 1) * 10 * ACTIVATIONS + (rows - 1) * 3 * WEIGHTS) / (rows * columns)


@pytest.mark.parametrize(
    ("layout", "elements"),
    [
        *(
            ({"ranks": 4, "zero": zero}, (3 if zero == 3 else 2) * WEIGHTS * 3 / 4)
            for zero in range(4)
        ),
        ({"sequence": 4, "sequence_mode": "ring"}, 6 * 3 * ACTIVATIONS / 4 + 2 * WEIGHTS * 3 / 4),
        (
            {"sequence": 4, "sequence_mode": "ulysses"},
            8 * 3 / 4 * ACTIVATIONS / 4 + 2 * WEIGHTS * 3 / 4,
        ),
        *(
            ({"tensor": f"{r}x{c}"}, grid(r, c))
            for r, c in [(1, 2), (2, 1), (2, 2), (1, 4), (4, 2)]
        ),
    ],
    ids=str,
)
def test_bytes_sent_for_a_layer_agree_with_the_formulas(tmp_path, layout, elements):
    more, fewer = (costs(tmp_path, layers, **layout)["sent_bytes"] for layers in (4, 2))
    # Norms' statistics, biases and padding are the rest.
    assert (more - fewer) / 2 / 4 == pytest.approx(elements, rel=0.04)


def test_a_square_grid_sends_less_than_the_papers_formula(tmp_path):
    more, fewer = (costs(tmp_path, layers, tensor="2x2")["sent_bytes"] for layers in (4, 2))
    assert (more - fewer) / 2 / 4 < 0.6 * (21 * ACTIVATIONS + 3 * WEIGHTS) / 4


def test_zero_3_leaves_a_rank_under_30_percent_of_the_state(tmp_path):
    """The largest tensor is 1.9% of the model, and the activations are next to nothing."""
    size = {"layers": 18, "width": 256, "length": 2}
    assert (
        costs(tmp_path, **size, ranks=4, zero=3)["peak"] <= 0.3 * costs(tmp_path, **size)["fixed"]
    )


@pytest.mark.parametrize("mode", ["ring", "ulysses"])
def test_activations_fall_with_the_sequence_ranks(tmp_path, mode):
    size = {"layers": 8, "length": 2048, "batch": 1}
    alone, split = costs(tmp_path, **size), costs(tmp_path, **size, sequence=4, sequence_mode=mode)
    assert alone["peak"] - alone["fixed"] >= 3.4 * (split["peak"] - split["fixed"])


def test_all_memory_falls_on_a_grid(tmp_path):
    size = {"layers": 12, "width": 256, "length": 512}
    assert costs(tmp_path, **size)["peak"] >= 3.4 * costs(tmp_path, **size, tensor="2x2")["peak"]
