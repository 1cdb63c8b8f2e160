"""Every job on a card gives what it gives on the CPU. Ranks beyond the cards share them.

All work is done in forks, since no fork can use a card once this process has.
"""

import contextlib
import functools

import numpy as np
import pytest
import torch
from lambent.native import core
from matching import assert_close, distance
from on_ranks import assert_same_run, record
from own_models import assert_same_history, build, groups, train
from test_layouts import MODELS, name, write_documents
from tiny_encoders import make_bert, make_vit, write_images
from tiny_models import job, job_with_dropout, make_ids, make_model, step
from tiny_pipelines import FAMILIES, make_pipeline
from torch.utils._pytree import tree_map_only

import lambent
from lambent import devices, distributed


def forked(function):
    return distributed.fork(lambda _: function(), 1, 120)[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("card")
    write_documents(folder, 53 * 12 + 3)
    for model, (family, changes) in MODELS.items():
        make_model(folder / model, family, **changes)
    recipe = {"batch": 3, "micro_batch": 2, "context": 53, "lr": 0.01, "clip": 0.5, "steps": 3}

    def run(model, **options):
        return record(model=folder / model, data=folder / "ids.npy", **recipe | options)

    run.on_cpu = functools.cache(run)
    return run


LAYOUTS = [
    *((model, {}, {}) for model in MODELS),
    ("gpt2", {"ranks": 2, "zero": 0}, {"optimizer": "sgd"}),
    ("gpt2", {"ranks": 3, "zero": 1}, {"optimizer": "lars", "lr": 1.0}),
    ("llama", {"ranks": 2, "zero": 2, "recompute": True}, {"optimizer": "adamw"}),
    ("llama", {"ranks": 2, "zero": 3}, {}),
    ("llama", {"sequence": 3, "sequence_mode": "ring"}, {"dropout": 0}),
    ("mistral", {"sequence": 4}, {}),
    ("gpt2", {"tensor": "2x3"}, {}),
    ("qwen3", {"tensor": 2}, {"dropout": 0}),
    ("gpt2", {"pipeline": 2, "micro_batch": 1}, {}),
    ("gpt2", {"offload": "cpu", "memory": "1MiB"}, {}),
    ("llama", {"offload": "disk", "memory": "1MiB", "ranks": 2}, {}),
]


@pytest.mark.parametrize(("model", "layout", "recipe"), LAYOUTS, ids=name)
def test_training_matches_the_cpu(run, form, model, layout, recipe):
    assert_same_run(run(model, device="cuda", **layout | recipe), run.on_cpu(model, **recipe))


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("gpt2", {}),
        ("mistral", {"sequence": 2}),
        ("llama", {"sequence": 3, "sequence_mode": "ring"}),
    ],
    ids=name,
)
def test_bf16_is_as_close_to_fp32_as_on_the_cpu(run, form, model, layout):
    exact = run.on_cpu(model, dropout=0).gradients
    theirs = run.on_cpu(model, dropout=0, precision="bf16").gradients
    ours = run(model, dropout=0, precision="bf16", device="cuda", **layout).gradients

    def error(gradients):
        return distance(*(torch.cat([g[n].flatten() for n in exact]) for g in (gradients, exact)))

    assert error(ours) < 2 * error(theirs)


@pytest.mark.parametrize("layout", [{}, {"sequence": 2, "sequence_mode": "ring"}], ids=name)
def test_recomputation_draws_the_vendors_mask_again(run, layout):
    options = {"device": "cuda", "precision": "bf16", "steps": 1, "dropout": 0.5, **layout}
    kept, again = (run("llama", **options, recompute=flag).gradients for flag in (False, True))
    assert max(map(distance, kept.values(), again.values())) < 0.02  # its sums are unordered


def test_a_run_moves_between_the_card_and_the_cpu(tmp_path):
    options = job_with_dropout(tmp_path) | {"steps": 4, "save_every": 2, "eval_split": 0.2}
    whole = forked(lambda: lambent.train(**options | {"out": tmp_path / "cpu"}, device="cpu"))

    def stop_halfway(device):
        trainer = core.Trainer(job(**options, device=device, warmup=0.1), core.Cluster())
        with contextlib.suppress(StopIteration):
            trainer.run(lambda line: next(iter([] if "checkpoint" in line else [line])))

    for first, second in (("cuda", "cpu"), ("cpu", "cuda")):
        options["out"] = tmp_path / f"from {first}"
        forked(functools.partial(stop_halfway, first))
        rest = forked(functools.partial(lambent.train, **options, device=second, resume=True))
        assert_close(rest.loss, whole.loss)
        assert_close(rest.eval_loss, whole.eval_loss)


@pytest.mark.parametrize("ranks", [1, 2])
def test_evaluation(tmp_path, form, ranks):
    files = {key: job_with_dropout(tmp_path)[key] for key in ("model", "data", "precision")}
    ours, theirs = (
        forked(functools.partial(lambent.evaluate, **files, device=device, ranks=ranks))
        for device in ("cuda", "cpu")
    )
    assert_close(ours["loss"], theirs["loss"])
    assert ours["accuracy"] == theirs["accuracy"]


def test_sampling(tmp_path, form):
    make_model(tmp_path, "mistral", sliding_window=5, eos_token_id=None)

    def sample(device):
        options = (
            f'{{"model": "{tmp_path}", "device": "{device}", "precision": "fp32", "tokens": 9}}'
        )
        return forked(lambda: core.sample(options, [3, 1, 4], core.Inputs(), lambda _: None))

    assert sample("cuda") == sample("cpu")


@pytest.mark.parametrize("ranks", [1, 4])
def test_the_built_in_video_model(tmp_path, form, ranks):
    clip = {"prompt": "red circle left", "out": tmp_path / "a.npy", "steps": 2, "frames": 2}
    ours, theirs = (
        forked(lambda o=options: lambent.video.generate(**clip, precision="fp32", **o).frames)
        for options in ({"device": "cuda", "ranks": ranks}, {"device": "cpu"})
    )
    assert np.abs(ours.astype(int) - theirs).max() <= 1


@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_pipeline(tmp_path, family):
    changes = {"video_length": 9} if family == "latte" else {}
    make_pipeline(family, text=True, **changes).save_pretrained(tmp_path / "model")
    clip = {"model": tmp_path / "model", "prompt": "a cat", "out": tmp_path / "a.npy", "steps": 4}
    clip |= {"frames": 9, "height": 32, "width": 48, "precision": "fp32"}

    def frames(**options):
        torch.backends.cudnn.allow_tf32 = False  # in the decoder
        return lambent.video.generate(**clip, **options).frames.astype(int)

    expected = forked(lambda: frames(device="cpu"))
    assert np.abs(forked(lambda: frames(device="cuda", ranks=2)) - expected).max() <= 1


@pytest.mark.parametrize(
    ("model", "zero", "options"), [("t5", 1, {}), ("llama", 3, {"offload": "cpu"})], ids=name
)
def test_boost(form, model, zero, options):
    def history(device, boosted):
        network, batches = build(model, seed=lambent.join()[0])
        if device != devices.CPU:
            devices.take_card(lambent.join()[0])
        network, batches = network.to(device), moved(batches, device)
        network.tie_weights()
        optimizer = lambent.optim.LAMB(groups(network), lr=0.01)
        if boosted:
            network, optimizer = lambent.boost(network, optimizer, zero=zero, **options)
        return moved(train(network, optimizer, batches), devices.CPU)

    expected = forked(lambda: history(devices.CPU, boosted=False))
    ours = lambent.launch(lambda: history(devices.choose("cuda"), boosted=True), 2, timeout=120)
    assert_same_history(ours[0], expected)


def moved(tensors, device):
    return tree_map_only(torch.Tensor, lambda x: x.to(device), tensors)


def count_waits(call, capfd):
    if core.card_type() != "cuda":
        before = torch.ops.stand_in.waits()
        call()
        return torch.ops.stand_in.waits() - before
    torch.set_warn_always(True)
    torch.cuda.set_sync_debug_mode("warn")
    capfd.readouterr()
    call()
    return capfd.readouterr().err.count("called a synchronizing")


@pytest.mark.parametrize("family", ["gpt2", "llama", "bert", "vit"])
def test_the_host_waits_once_in_a_step(tmp_path, capfd, form, family):
    if family == "vit":
        make_vit(tmp_path)
        write_images(data := tmp_path / "images", ["a", "b"], 4)
    else:
        make_bert(tmp_path) if family == "bert" else make_model(tmp_path, family)
        write_documents(tmp_path, 400)
        data = tmp_path / "ids.npy"
    options = {"model": tmp_path, "data": data, "out": tmp_path / "out", "dropout": 0.1}

    def waits():
        planned = job(**options, batch=4, micro_batch=2, device="cuda", precision="bf16")
        trainer = core.Trainer(planned, core.Cluster())
        step(trainer)
        return count_waits(lambda: step(trainer), capfd)

    assert forked(waits) == 1


def limit_memory(size):
    if core.card_type() == "cuda":
        torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])
    else:
        torch.ops.stand_in.set_memory(size)


def test_running_out_of_memory_names_the_options_that_help(tmp_path):
    make_model(tmp_path)
    make_ids(tmp_path / "ids.npy", 256, 160)
    options = {"model": tmp_path, "data": tmp_path / "ids.npy", "out": tmp_path / "out"}

    def overflow():
        trainer = core.Trainer(job(**options, batch=256, device="cuda"), core.Cluster())
        limit_memory(8 << 20)
        step(trainer)

    with pytest.raises(lambent.Error, match=r"out of memory; use a --micro-batch below \d+, --rec"):
        forked(overflow)
