"""What a run does with its options and its data, and what it leaves behind."""

import json
import math
import tomllib
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from matching import assert_close, assert_gradients_match
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_models import make_ids, make_model, step, trainer

import lambent


@pytest.fixture
def start(tmp_path):
    """Makes runs on one GPT-2, with dropout."""
    make_model(tmp_path / "in", "gpt2", attn_pdrop=0.2, embd_pdrop=0.2, resid_pdrop=0.2)
    make_ids(tmp_path / "ids.npy", 10, 40)
    numbers = iter(range(100))
    given = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "batch": 5}
    return lambda **options: trainer(**given | options, out=tmp_path / f"out{next(numbers)}")


@pytest.mark.parametrize("change", [{"micro_batch": 1}, {"micro_batch": 2, "recompute": True}])
def test_memory_options_change_no_result(start, form, change):
    whole, changed = start(), start(**change)
    assert_close(step(changed)["loss"], step(whole)["loss"])
    assert_gradients_match(changed.gradients(), whole.gradients())


def test_recomputation_saves_memory(tmp_path):
    make_model(tmp_path / "in", num_hidden_layers=8)
    make_ids(tmp_path / "ids.npy", 16, 160)
    given = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "batch": 16, "micro_batch": 16}

    def peak(name, **options):
        return step(trainer(**given | options, out=tmp_path / name))["peak_bytes"]

    least = peak("least", batch=1, recompute=True)  # the weights, and what other tests still hold
    assert peak("recomputed", recompute=True) - least < 0.5 * (peak("kept") - least)


def test_the_seed_fixes_the_run_and_masks_change_each_step(start):
    def losses(**options):
        run = start(batch=10, lr=0, **options)
        return [step(run)["loss"] for _ in range(2)]

    assert losses() == losses()
    assert len({*losses(), *losses(seed=1)}) == 4
    assert_close(*losses(dropout=0))


def test_each_epoch_sees_every_sequence_once_in_a_new_order(start):
    run = start(batch=1, lr=0, dropout=0, steps=20)
    first, second = ([step(run)["loss"] for _ in range(10)] for _ in range(2))
    assert len(set(first)) == 10
    assert sorted(first) == sorted(second)
    assert first != second


def test_held_out_sequences_are_never_trained_on(start):
    run = start(batch=1, lr=0, dropout=0, steps=None, epochs=2, eval_split=0.1)
    lines = []
    run.run(lambda text: lines.append(json.loads(text)))
    trained = {line["loss"] for line in lines if "loss" in line}
    (held_out,) = {line["eval_loss"] for line in lines if "eval_loss" in line}
    assert (run.steps, len(trained)) == (18, 9)
    assert min(abs(held_out - loss) for loss in trained) > 1e-4


@pytest.mark.parametrize(
    ("decay", "expected"),
    [
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("cosine", [0.5, 1, *((1 + math.cos(math.pi * i / 4)) / 2 for i in range(4))]),
    ],
)
def test_the_learning_rate_warms_up_and_decays(start, decay, expected):
    run = start(lr=1e-3, steps=6, warmup=2, decay=decay)
    assert [step(run)["lr"] * 1e3 for _ in range(6)] == pytest.approx(expected)


def test_a_gradient_that_is_not_finite_changes_nothing_and_ends_the_run(tmp_path, start):
    weights = load_file(tmp_path / "in/model.safetensors")
    weights["transformer.ln_f.bias"][0] = math.inf
    save_file({name: w.clone() for name, w in weights.items()}, tmp_path / "in/model.safetensors")
    run = start(steps=100)
    assert step(run)["skipped"]
    with pytest.raises(lambent.Error, match="the run has diverged"):
        run.run(lambda _: None)
    assert all(torch.equal(w, weights[name]) for name, w in run.weights().items())


@pytest.mark.parametrize("optimizer", ["lamb", "lars", "adamw", "sgd"])
def test_defaults_learn_from_scratch(tmp_path, optimizer):
    (tmp_path / "a.txt").write_text(topics["specialnames"])
    run = lambent.train(
        model="tiny",
        data=tmp_path / "a.txt",
        out=tmp_path / "out",
        optimizer=optimizer,
        context=64,
        steps=40,
    )
    assert run.eval_loss < run.metrics[0]["eval_loss"] - 1


def test_a_run_leaves_its_records_and_can_be_repeated_from_them(tmp_path):
    make_model(tmp_path / "in")
    make_ids(tmp_path / "ids.npy", 40, 16)
    out = tmp_path / "out"
    run = lambent.train(
        model=tmp_path / "in", data=tmp_path / "ids.npy", out=out, steps=4, eval_every=3
    )
    steps = [line for line in run.metrics if "loss" in line]
    assert [line["step"] for line in run.metrics if "eval_loss" in line] == [0, 3, 4]
    assert [(line["step"], line["tokens"], line["sent_bytes"]) for line in steps] == [
        (n, 128, 0) for n in (1, 2, 3, 4)
    ]
    assert all(
        line["seconds"] > 0 and line["peak_bytes"] > 0 and line["trust_ratios"]["mlp.up_proj"] > 0
        for line in steps
    )
    events = EventAccumulator(str(out / "tensorboard"), {"tensors": 0}).Reload().Tensors("loss")
    assert [event.step for event in events] == [1, 2, 3, 4]
    assert (out / "training.png").read_bytes().startswith(b"\x89PNG")
    assert tomllib.loads((out / "options.toml").read_text())["lr"] > 0
    assert lambent.train(config=out / "options.toml", out=tmp_path / "again").loss == run.loss


def test_a_folder_in_use_or_used_is_refused(tmp_path, start):
    run = start()
    step(run)
    before = {path: path.read_bytes() for path in (tmp_path / "out0").iterdir()}
    with pytest.raises(lambent.Error, match="holds another run"):
        lambent.train(model="tiny", data=tmp_path / "ids.npy", out=tmp_path / "out0")
    assert before == {path: path.read_bytes() for path in (tmp_path / "out0").iterdir()}


def test_fine_tuning_gpt2_on_text_lowers_the_loss_that_transformers_sees(tmp_path):
    (tmp_path / "train.txt").write_text(topics["specialnames"])
    (tmp_path / "held-out.txt").write_text(topics["for"] + topics["with"])
    run = lambent.train(
        model="openai-community/gpt2",
        data=tmp_path / "train.txt",
        eval_data=tmp_path / "held-out.txt",
        out=tmp_path / "out",
        context=128,
        batch=2,
        steps=12,
        precision="fp32",
    )
    assert run.eval_loss < run.metrics[0]["eval_loss"] - 0.2

    model = transformers.AutoModelForCausalLM.from_pretrained(run.model)
    assert transformers.AutoTokenizer.from_pretrained(run.model)("Hello world").input_ids == [
        15496,
        995,
    ]
    (tokens,) = lambent.prepare(model=run.model, data=tmp_path / "held-out.txt")
    parts = [
        part[None]
        for part in torch.from_numpy(np.load(tokens).astype(int)).split(128)
        if len(part) > 1
    ]
    with torch.no_grad():
        total = sum(
            model(input_ids=part, labels=part).loss.item() * (part.numel() - 1) for part in parts
        )
    assert_close(run.eval_loss, total / sum(part.numel() - 1 for part in parts))
