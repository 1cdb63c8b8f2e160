"""The recipe for a larger batch, the second stage, and the choice of a micro-batch."""

import resource

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lambent.distributed import fork
from lambent.native import core
from on_ranks import assert_same_run, record
from this_machine import process_bytes
from tiny_encoders import make_bert
from tiny_models import job, make_ids, make_model, step, trainer

import lambent


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    make_model(folder / "llama")
    make_bert(folder / "bert")
    np.save(folder / "ids.npy", np.random.default_rng(0).integers(5, 101, size=32000))
    return {"model": folder / "llama", "data": folder / "ids.npy", "context": 10}


@pytest.mark.parametrize(
    ("batch", "warmup", "lr", "steps_of_warmup"),
    [
        (2, 0.01, 1, 16),
        (8, 0.01, 2, 16),
        (32, 16, 4, 16),
        (200, 0.1, 10, 8),
        (1, 0.01, 0.5**0.5, 16),
    ],
)
def test_the_recipe_scales_the_rate_and_the_warm_ups_share(
    files, tmp_path, batch, warmup, lr, steps_of_warmup
):
    recipe = {"lr": 1e-3, "warmup": warmup, "tuned_batch": 2, "batch": batch}
    run = trainer(**files, **recipe, out=tmp_path, steps=None, epochs=1)
    rates = [step(run)["lr"] for _ in range(steps_of_warmup)]
    assert run.steps == 3200 // batch
    assert rates == pytest.approx(np.linspace(0, lr * 1e-3, steps_of_warmup + 1)[1:])


def test_the_second_stage_warms_up_again_at_equal_tokens(files, tmp_path):
    stages = {"second_context": 40, "second_share": 0.4, "steps": 10, "warmup": 2}
    run = trainer(**files, **stages, out=tmp_path, batch=8, lr=1)
    lines = [step(run) for _ in range(10)]
    assert [line["lr"] for line in lines] == [0.5, 1, 1, 0.75, 0.5, 0.25, 0.5, 1, 1, 0.5]
    assert {line["tokens"] for line in lines} == {80}


@settings(max_examples=12)
@given(st.sampled_from(["llama", "bert"]), st.integers(4, 30), st.integers(1, 50))
def test_both_stages_hold_out_the_same_text(files, tmp_path_factory, name, context, more):
    folder = tmp_path_factory.mktemp("stages")
    make_ids(folder / "ids.npy", 3000)
    options = {
        "model": files["model"].with_name(name),
        "data": folder / "ids.npy",
        "out": folder / "out",
    }
    options |= {"context": context, "second_context": context + more, "eval_split": 0.2}
    first, second = job(**options).stages
    parts = first.held_out // second.held_out
    assert (first.sequences, first.held_out) == (parts * second.sequences, parts * second.held_out)


def test_no_held_out_token_is_trained_on_in_either_stage(files, tmp_path):
    """Each token of the text is a word of its own, so the gradient shows which were read."""
    make_model(tmp_path / "in", vocab_size=600)
    np.save(tmp_path / "ids.npy", np.arange(600))
    options = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "eval_split": 0.25}
    stages = {"context": 10, "second_context": 30, "batch": 45, "steps": 2}
    run = trainer(**options, **stages, out=tmp_path / "out")
    blocks = []
    for _ in range(2):
        assert step(run)["tokens"] == 450
        read = run.gradients()["model.embed_tokens.weight"].abs().sum(1).nonzero()
        blocks.append(set((read // 30).flatten().tolist()))
    assert blocks[0] == blocks[1]
    assert len(blocks[0]) == 15


def test_two_stages_on_ranks_match_one_process(files):
    options = files | {"model": files["model"].with_name("bert"), "lr": 0.003, "mask_rate": 0.5}
    options |= {"second_context": 45, "second_share": 0.5, "dropout": 0.1}
    assert_same_run(record(**options, sequence=2, ranks=4, zero=2), record(**options))


def test_a_run_resumes_in_its_second_stage(files, tmp_path):
    options = files | {"second_context": 40, "second_share": 0.5, "steps": 8, "out": tmp_path}
    whole = lambent.train(**options, save_every=6)
    weights = (whole.model / "model.safetensors").read_bytes()
    whole.model.rename(tmp_path / "first")
    assert (
        lambent.train(**options, resume=True).model / "model.safetensors"
    ).read_bytes() == weights


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"second_context": 8}, "must be longer than --context"),
        ({"second_context": 161}, "--second-context 161 is past the model's limit of 160"),
        ({"second_batch": 2}, "needs --second-context"),
        ({"second_context": 20, "steps": 1}, "needs --steps 2 or more"),
    ],
)
def test_an_impossible_second_stage_is_refused(files, tmp_path, options, message):
    with pytest.raises(lambent.Error, match=message):
        job(**files | options, out=tmp_path)


def test_the_micro_batch_shrinks_to_fit_in_memory(tmp_path):
    make_model(tmp_path / "in", num_hidden_layers=40, intermediate_size=1024)  # 0.5 MB a token
    make_ids(tmp_path / "ids.npy", 32, 64)
    room = 900 << 20

    def within_limit(planned):
        def body(cluster):
            core.empty_cache()
            resource.setrlimit(resource.RLIMIT_AS, (process_bytes("VmSize") + room,) * 2)
            return step(core.Trainer(planned, cluster))

        return fork(body, 1, 60)[0]

    given = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "batch": 32}
    with pytest.raises(
        lambent.Error, match=r"the run needs .* free; use --ranks 1 --micro-batch \d+\."
    ):
        within_limit(job(**given, out=tmp_path / "whole", micro_batch=32))
    assert room / 4 < within_limit(job(**given, out=tmp_path / "chosen"))["peak_bytes"] < room
