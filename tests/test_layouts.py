"""Any layout gives the one-process result.

Every case has dropout, packed documents (some of one token, with no label), a short last sequence,
and sizes that the ranks do not divide. Batches are uneven, and some leave a rank with nothing.
"""

import functools
import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matching import assert_close, distance
from on_ranks import assert_same_run, record
from tiny_models import job, make_ids, make_model

import lambent

HEADS = {"num_attention_heads": 12, "hidden_size": 48}
MODELS = {
    "gpt2": (
        "gpt2",
        HEADS | {"attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1, "n_inner": 70},
    ),
    "llama": (
        "llama",
        HEADS
        | {
            "num_key_value_heads": 4,
            "attention_dropout": 0.1,
            "pad_token_id": 60,
            "tie_word_embeddings": True,
        },
    ),
    "qwen3": (
        "qwen3",
        {
            "num_attention_heads": 6,
            "num_key_value_heads": 1,
            "hidden_size": 41,
            "head_dim": 10,
            "attention_dropout": 0.1,
            "attention_bias": True,
        },
    ),
    "mistral": (
        "mistral",
        HEADS | {"num_key_value_heads": 6, "sliding_window": 9, "attention_dropout": 0.1},
    ),
    "opt": (
        "opt",
        HEADS
        | {
            "do_layer_norm_before": False,
            "word_embed_proj_dim": 19,
            "dropout": 0.1,
            "activation_function": "gelu",
        },
    ),
}


def write_documents(folder, tokens, **options):
    make_ids(folder / "ids.npy", tokens, **options)
    ends = np.cumsum(np.random.default_rng(1).choice([1, 1, 2, 7, 30, 90], tokens))
    np.save(folder / "ids.ends.npy", [*ends[ends < tokens], tokens])


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    """check(model, layout, **recipe)."""
    folder = tmp_path_factory.mktemp("layouts")
    write_documents(folder, 53 * 12 + 3)
    for name, (family, changes) in MODELS.items():
        make_model(folder / name, family, **changes)
        make_model(folder / f"deep {name}", family, **changes, num_hidden_layers=5)

    def run(model, **options):
        recipe = {
            "batch": 5,
            "micro_batch": 2,
            "context": 53,
            "lr": 0.01,
            "clip": 0.5,
            "weight_decay": 0.1,
        }
        return record(model=folder / model, data=folder / "ids.npy", **recipe | options)

    alone = functools.cache(run)

    def compare(model, layout, **recipe):
        assert_same_run(run(model, **layout | recipe), alone(model, **recipe))

    compare.run, compare.folder = run, folder
    return compare


def name(value):
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("zero", [0, 1, 2, 3])
@pytest.mark.parametrize("recipe", [{}, {"optimizer": "lars", "lr": 1.0}], ids=["lamb", "lars"])
def test_data_parallelism(check, ranks, zero, recipe):
    check("gpt2", {"ranks": ranks, "zero": zero, "micro_batch": 1}, **recipe)


@pytest.mark.parametrize("model", ["gpt2", "llama"])
@pytest.mark.parametrize("sequence", [2, 3, 4])
@pytest.mark.parametrize("mode", ["ring", "ulysses", "auto"])
def test_sequence_parallelism(check, model, sequence, mode):
    check(model, {"sequence": sequence, "sequence_mode": mode})


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("tensor", ["1x2", "2x1", "2x2", "2x3", "3x3"])
def test_tensor_parallelism(check, model, tensor):
    check(model, {"tensor": tensor})


COMBINATIONS = [
    {"tensor": "2x2", "sequence": 2},
    {"tensor": "2x2", "sequence": 2, "sequence_mode": "ring", "zero": 3, "recompute": True},
    *({"tensor": "2x2", "ranks": 8, "zero": zero, "micro_batch": 1} for zero in range(4)),
    {"tensor": 3, "sequence": 2, "ranks": 12, "zero": 2, "recompute": True},
    {"sequence": 4},  # with Mistral's 6 key heads, a ring of 2 times Ulysses over 2
]


@pytest.mark.parametrize("model", ["gpt2", "qwen3", "mistral"])
@pytest.mark.parametrize("layout", COMBINATIONS, ids=name)
def test_combinations(check, model, layout):
    check(model, layout)


@pytest.mark.parametrize("model", ["gpt2", "mistral", "opt"])
@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize("schedule", ["1f1b", "zero-bubble"])
def test_pipelines(check, model, stages, schedule):
    layout = {"pipeline": stages, "pipeline_schedule": schedule, "micro_batch": 1}
    check(f"deep {model}", layout)


@pytest.mark.parametrize("model", ["gpt2", "qwen3"])
@pytest.mark.parametrize("schedule", ["1f1b", "zero-bubble"])
@pytest.mark.parametrize(
    "layout",
    [
        {"pipeline": 2, "tensor": "1x2", "sequence": 2},
        {"pipeline": 3, "tensor": "2x1", "recompute": True},  # the head has a stage to itself
        *({"pipeline": 2, "ranks": 4, "zero": zero, "micro_batch": 1} for zero in range(4)),
    ],
    ids=name,
)
def test_pipelines_with_other_axes(check, model, schedule, layout):
    check(model, layout | {"pipeline_schedule": schedule})


@pytest.mark.parametrize("place", ["cpu", "disk"])
@pytest.mark.parametrize(
    "layout",
    [{}, {"ranks": 3}, {"ranks": 2, "zero": 3}, {"tensor": "2x2", "pipeline": 2}],
    ids=name,
)
@pytest.mark.parametrize("recipe", [{}, {"optimizer": "lars", "lr": 1.0}], ids=["lamb", "lars"])
def test_offload(check, place, layout, recipe):
    check("gpt2", layout | {"offload": place}, **recipe)


@pytest.mark.parametrize("model", ["gpt2", "qwen3"])
def test_each_build_of_the_kernels_and_the_aten_forms(check, instruction_set, model):
    check(model, {"tensor": 3, "sequence": 2, "sequence_mode": "ring"}, steps=3)


@pytest.mark.parametrize(
    "recipe",
    [{"from_scratch": True}, {"optimizer": "adamw", "lr": 1e-3}, {"optimizer": "sgd"}],
    ids=name,
)
def test_other_recipes(check, recipe):
    check("llama", {"tensor": "2x2", "sequence": 2, "zero": 2}, **recipe)


def test_more_ranks_than_sequences_or_tokens(check):
    check("gpt2", {"sequence": 4, "ranks": 8, "zero": 3}, batch=1, context=3, seed=2)


def test_long_sequences_travel_in_many_panels_and_rounds(tmp_path):
    make_model(
        tmp_path / "in", "gpt2", max_position_embeddings=3301, attn_pdrop=0.1, hidden_size=100
    )
    make_ids(tmp_path / "ids.npy", 2, 3301)
    given = {
        "model": tmp_path / "in",
        "data": tmp_path / "ids.npy",
        "batch": 2,
        "micro_batch": 2,
        "steps": 2,
        "lr": 0.01,
    }
    assert_same_run(record(**given, tensor=2, sequence=3), record(**given))


@pytest.mark.parametrize(
    "layout", [{"ranks": 2, "zero": 3}, {"sequence": 3}, {"tensor": "2x2"}], ids=name
)
def test_bf16_is_as_close_as_in_one_process(check, layout):
    exact = check.run("gpt2", steps=1).gradients

    def error(**options):
        rounded = check.run("gpt2", steps=2, precision="bf16", **options).gradients
        return math.hypot(*(distance(rounded[n], exact[n]) for n in exact))

    assert error(**layout) < 1.5 * error()


@settings(max_examples=40)
@given(st.data())
def test_drawn_models_sizes_and_layouts(data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    family, columns, rows = (
        draw("gpt2", "llama", "qwen2", "qwen3", "mistral"),
        draw(1, 2, 3, 4),
        draw(1, 2, 3),
    )
    sequence, replicas, heads = draw(1, 2, 3, 5), draw(1, 2), columns * draw(1, 2, 3)
    stages = draw(1, 1, 2, 3)
    assume(1 < columns * rows * sequence * replicas * stages <= 12)
    model = {
        "num_attention_heads": heads,
        "hidden_size": heads * draw(6, 10),
        "vocab_size": draw(17, 64, 101),
        "tie_word_embeddings": draw(True, False),
    }
    if family != "gpt2":
        model |= {
            "num_key_value_heads": draw(*(n for n in range(1, heads + 1) if heads % n == 0)),
            "intermediate_size": draw(13, 50),
        }
    recipe = {
        "context": draw(5, 33, 150),
        "batch": draw(1, 3, 7),
        "dropout": 0.1,
        "steps": 3,
        "optimizer": draw("lars", "sgd"),
        "lr": 0.5,
    }
    layout = {
        "tensor": f"{rows}x{columns}",
        "sequence": sequence,
        "sequence_mode": draw("auto", "ring"),
        "ranks": columns * rows * sequence * replicas * stages,
        "pipeline": stages,
        "offload": draw("off", "off", "disk"),
        "zero": draw(0, 1, 2, 3),
        "micro_batch": draw(1, 2),
        "recompute": draw(True, False),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_model(folder, family, **model)
        write_documents(folder, 700, vocabulary=model["vocab_size"])
        recipe |= {"model": folder, "data": folder / "ids.npy"}
        assert_same_run(record(**recipe, **layout), record(**recipe))


@pytest.mark.parametrize(
    "layout", [{"ranks": 3, "zero": 3}, {"tensor": "2x3", "sequence": 2}, {"pipeline": 3}], ids=name
)
def test_evaluation_and_the_saved_model(check, tmp_path, layout):
    given = {"data": check.folder / "ids.npy", "context": 53, "precision": "fp32"}
    run = lambent.train(
        model=check.folder / "gpt2",
        out=tmp_path,
        eval_data=given["data"],
        steps=3,
        lr=0.01,
        **given,
        **layout,
    )
    alone = lambent.evaluate(model=run.model, **given)
    assert_close(run.eval_loss, alone["loss"])
    assert lambent.evaluate(model=run.model, **given, **layout) == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (
            {"tensor": "1x5"},
            "1x5 splits the 12 attention heads over 5 columns; use 1, 2, 3, 4, 6 or 12 columns",
        ),
        (
            {"tensor": "2x2", "ranks": 6},
            "do not divide 6; use 4 or 8 ranks, or axes whose product is 1, 2, 3 or 6",
        ),
        (
            {"sequence": 5, "sequence_mode": "ulysses"},
            "12 attention heads over 5 ranks; use --sequence 1, 2, 3, 4, 6 or 12",
        ),
        (
            {"tensor": 4, "sequence": 2, "sequence_mode": "ulysses"},
            "3 attention heads over 2 ranks; use --sequence 1 or 3",
        ),
        *(
            ({"tensor": text}, "--tensor must be columns, as 4, or rows x columns")
            for text in ("2x", "0", "2x2x2", "", "-1x2")
        ),
        ({"pipeline": 4}, "more stages than the 2 blocks and the head; use 3 or fewer"),
        ({"zero": 4}, "--zero must be at most 3"),
    ],
)
def test_an_impossible_layout_is_refused_with_what_would_work(check, tmp_path, layout, message):
    with pytest.raises(lambent.Error, match=message):
        job(model=check.folder / "gpt2", data=check.folder / "ids.npy", out=tmp_path, **layout)
