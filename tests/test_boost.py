"""Any model under boost gives what plain PyTorch gives in one process."""

import copy
import functools
import json

import peft
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from lambent.native import core
from matching import assert_weights_match, distance
from own_models import assert_same_history, build, gradients, groups, loss_of, train, weights
from reference_optimizers import Lamb, Lars, as_optimizer
from tiny_models import make_ids, make_model
from torch import nn

import lambent
from lambent.optim import LAMB, LARS

OPTIMIZERS = {  # ours and its oracle
    "lamb": (LAMB, as_optimizer(Lamb), {"lr": 0.01, "weight_decay": 0.1}),
    "lars": (LARS, as_optimizer(Lars), {"lr": 2.0, "weight_decay": 0.01}),
    "adamw": (torch.optim.AdamW, torch.optim.AdamW, {"lr": 1e-3, "eps": 1e-6}),
    "sgd": (torch.optim.SGD, torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
}
STAGES = range(4)


def run(name, optimizer, zero=None, change=lambda model: model, passes=1, **options):
    """Without `zero`, plain PyTorch. Ranks start from different weights."""
    model, batches = build(name, seed=lambent.join()[0])
    model = change(model)
    ours, oracle, recipe = OPTIMIZERS[optimizer]
    stepper = (oracle if zero is None else ours)(groups(model), **recipe)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(stepper, 0.9)
    if zero is not None:
        model, stepper = lambent.boost(model, stepper, zero=zero, **options)
    return train(model, stepper, batches, passes=passes, scheduler=scheduler)


plain = functools.cache(run)


def on_ranks(ranks, function):
    return lambent.launch(function, ranks, timeout=60)


@pytest.mark.parametrize("zero", STAGES)
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("resnet", "lars"),
        ("t5", "lamb"),
        ("gemma2", "adamw"),
        ("mamba", "sgd"),
        ("awkward", "adamw"),
    ],
)
def test_boost_matches_plain_pytorch(name, optimizer, ranks, zero):
    passes = 1 if name == "resnet" else 2
    expected = plain(name, optimizer)
    for history in on_ranks(ranks, lambda: run(name, optimizer, zero, passes=passes)):
        assert_same_history(history, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("zero", [0, 3])
def test_one_process_needs_no_launcher(zero):
    assert_same_history(run("awkward", "adamw", zero), plain("awkward", "adamw"))


@pytest.mark.parametrize(
    ("ranks", "offload", "resident"), [(1, "disk", None), (2, "cpu", None), (3, "disk", "0.05MiB")]
)
@pytest.mark.parametrize(("name", "optimizer"), [("t5", "lamb"), ("awkward", "adamw")])
def test_offload(tmp_path, name, optimizer, ranks, offload, resident):
    paging = {"offload": offload, "offload_folder": tmp_path, "resident": resident}
    history = on_ranks(ranks, lambda: run(name, optimizer, 3, passes=2, **paging))[0]
    assert_same_history(history, plain(name, optimizer))


def with_lora(model):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=3, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(model, config)


def recomputing(reentrant):
    def change(model):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        return model

    return change


@pytest.mark.parametrize("zero", [2, 3])
@pytest.mark.parametrize(
    "change",
    [with_lora, recomputing(False), recomputing(True)],
    ids=["lora", "recompute", "reentrant"],
)
def test_lora_and_recomputation(zero, change):
    history = on_ranks(2, lambda: run("llama", "adamw", zero, change))[0]
    assert_same_history(history, plain("llama", "adamw", None, change))


def test_local_batch_norm_averages_its_running_statistics():
    def on_rank():
        norm = nn.BatchNorm1d(1, momentum=1)
        norm, optimizer = lambent.boost(norm, LAMB(norm.parameters()), batch_norm="local")
        out = norm(torch.tensor([[1.0], [3.0]]) * (1 + lambent.join()[0]))
        out.sum().backward()
        optimizer.step()
        return out.flatten().tolist(), norm.running_mean.item(), norm.running_var.item()

    assert on_ranks(2, on_rank) == [(pytest.approx([-1, 1], 1e-4), 3, 5)] * 2


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(70, 70) for _ in range(4))

    def forward(self, route):
        x = torch.linspace(-1, 1, 70)
        for expert in route:
            x = self.experts[expert](x).tanh()
        return x.square().sum()


ROUTES = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), min_size=1, max_size=2)
CLEARS = st.sampled_from(["none", "zero", "model", "keep"])


@settings(max_examples=30)
@given(
    st.integers(0, 3), st.lists(st.tuples(ROUTES, ROUTES, ROUTES, CLEARS), min_size=1, max_size=4)
)
def test_ranks_may_use_different_weights_in_different_passes(zero, steps):
    def follow(boosted):
        torch.manual_seed(0)
        model = Experts()
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=0.1)
        if boosted:
            model, optimizer = lambent.boost(model, optimizer, zero=zero)
        initial = weights(model)
        for *routes, clearing in steps:
            for route in routes[lambent.join()[0]] if boosted else sum(routes, []):  # noqa: RUF017
                (model(route) / (1 if boosted else 3)).backward()
            optimizer.step()
            if clearing != "keep":
                (model if clearing == "model" else optimizer).zero_grad(clearing != "zero")
        return weights(model), initial

    expected, initial = follow(False)
    for ours, _ in on_ranks(3, lambda: follow(True)):
        assert_weights_match(ours, expected, initial)


@pytest.mark.parametrize("zero", [1, 3])
@pytest.mark.parametrize("name", ["resnet", "t5"])
def test_mixed_precision_is_as_close_as_autocast(name, zero):
    model, batches = build(name)
    with torch.autocast("cpu", torch.bfloat16):
        loss = loss_of(model, batches[0])
    loss.backward()
    exact = plain(name, "sgd").gradients

    def error(found):
        return distance(*(torch.cat([g[n].flatten() for n in exact]) for g in (found, exact)))

    history = on_ranks(2, lambda: run(name, "sgd", zero, precision="bf16"))[0]
    assert 0.1 * error(gradients(model)) < error(history.gradients) < 2 * error(gradients(model))
    assert all(
        x.equal(build(name)[0].state_dict()[n]) for n, x in list(history.initial.items())[:2]
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_in_mixed_precision_changes_next_to_nothing(reentrant):
    ours, theirs = (
        on_ranks(2, lambda c=change: run("llama", "sgd", 3, c, precision="bf16"))[0].gradients
        for change in (recomputing(reentrant), lambda model: model)
    )
    assert all(distance(ours[name], theirs[name]) < 0.03 for name in theirs)


@pytest.mark.parametrize("zero", STAGES)
def test_small_updates_add_up_in_bf16_and_writes_are_kept(zero):
    def on_rank():
        layer = nn.Linear(64, 3, dtype=torch.bfloat16)
        layer, optimizer = lambent.boost(
            layer, torch.optim.SGD(layer.parameters(), 1e-3), zero=zero
        )
        nn.init.ones_(layer.weight)
        layer.bias.data.fill_(1)
        for _ in range(125):
            layer(torch.ones(64, dtype=torch.bfloat16)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return {(x.dtype, *x.unique().tolist()) for x in layer.state_dict().values()}

    assert on_ranks(2, on_rank) == [{(torch.bfloat16, 0.875)}] * 2


def test_clip_matches_torchs():
    def first_step(clip):
        model, batches = build("awkward")
        optimizer = torch.optim.SGD(model.parameters(), 1)
        model, optimizer = lambent.boost(model, optimizer, zero=2, clip=clip)
        loss_of(model, batches[0]).backward()
        norm = None if clip else nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        return norm or optimizer.grad_norm, weights(model)

    (norm, ours), (expected, theirs) = (on_ranks(2, lambda c=c: first_step(c))[0] for c in (0.1, 0))
    assert norm == pytest.approx(expected) != 0.1
    assert_weights_match(ours, theirs, weights(build("awkward")[0]))


@pytest.mark.parametrize("name", ["resnet", "awkward"])
@pytest.mark.parametrize(
    ("saving", "loading"), [((3, 3), (2, 1)), ((2, 0), (3, 3)), ((2, 2), (1, 0))]
)
def test_a_checkpoint_resumes_under_any_layout(tmp_path, name, saving, loading):
    def part(zero, first):
        model, batches = build(name, seed=0 if first else 1)
        optimizer = torch.optim.AdamW(groups(model), **OPTIMIZERS["adamw"][2])
        model, optimizer = lambent.boost(model, optimizer, zero=zero)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        if not first:
            scheduler.load_state_dict(optimizer.load(tmp_path / "saved")["scheduler"])
        history = train(
            model, optimizer, batches[:4] if first else batches[4:], scheduler=scheduler
        )
        if first:
            optimizer.save(tmp_path / "saved", scheduler=scheduler.state_dict())
        return history.weights

    on_ranks(saving[0], lambda: part(saving[1], True))
    expected = plain(name, "adamw")
    resumed = on_ranks(loading[0], lambda: part(loading[1], False))[0]
    assert_weights_match(resumed, expected.weights, expected.initial)


def test_state_dicts_pass_to_and_from_plain_pytorch():
    model, batches = build("awkward")
    optimizer = torch.optim.AdamW(groups(model), 1e-3, eps=1e-6)
    whole = train(*copy.deepcopy((model, optimizer)), batches)
    train(model, optimizer, batches[:3])

    def on_rank():
        fresh = build("awkward", seed=1)[0]
        fresh, boosted = lambent.boost(fresh, torch.optim.AdamW(groups(fresh), 5.0), zero=3)
        fresh.load_state_dict(model.state_dict())
        boosted.load_state_dict(optimizer.state_dict())
        return train(fresh, boosted, batches[3:6]).weights, boosted.state_dict()

    for target, state in zip((model, optimizer), on_ranks(2, on_rank)[1], strict=True):
        target.load_state_dict(state)
    history = train(*lambent.boost(model, optimizer), batches[6:])
    assert_weights_match(history.weights, whole.weights, whole.initial)


def test_a_checkpoint_of_the_trainer_loads(tmp_path):
    model = make_model(tmp_path / "in", "gpt2")
    make_ids(tmp_path / "ids.npy", 8, 20)
    files = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "out": tmp_path / "out"}
    trained = type(model).from_pretrained(lambent.train(**files, steps=2, save_every=2).model)
    model, optimizer = lambent.boost(model, LAMB(model.parameters()))
    optimizer.load(tmp_path / "out/checkpoints/step-00000002")
    assert all(a.equal(b) for a, b in zip(model.parameters(), trained.parameters(), strict=True))
    assert optimizer.state_dict()["state"][0]["step"] == 2


def test_a_save_leaves_another_jobs_unfinished_one_alone(tmp_path):
    for name in ("theirs", "ours"):  # the second is from a killed attempt
        (tmp_path / f".partial-{name}").mkdir()
        (tmp_path / f".partial-{name}/half").touch()
    model = nn.Linear(3, 3)
    lambent.boost(model, LAMB(model.parameters()))[1].save(tmp_path / "ours")
    assert list(tmp_path.glob("*/half")) == [tmp_path / ".partial-theirs/half"]


def test_it_runs_in_a_world_that_is_bound_to_a_card(monkeypatch):
    """NCCL's world is, and boost needs a group on the host beside it."""
    monkeypatch.setenv("GROUP_RANK", "0")  # one machine, as torchrun tells it

    def on_rank():
        world = torch.distributed.group.WORLD
        world.bound_device_id = card = torch.device("cuda", 0)
        history = run("resnet", "sgd", zero=1)
        assert world.bound_device_id == card
        world.bound_device_id = None
        return history

    assert_same_history(lambent.launch(on_rank, 2, backend="gloo")[0], plain("resnet", "sgd"))


@pytest.mark.parametrize("zero", [1, 3])
def test_save_pretrained_and_generate_still_work(tmp_path, zero):
    original, batches = build("t5")

    def on_rank():
        model = build("t5")[0]
        model, _ = lambent.boost(model, LAMB(model.parameters()), zero=zero)
        model.save_pretrained(tmp_path, state_dict=model.state_dict())
        return model.eval().generate(batches[0], max_new_tokens=4)

    assert on_ranks(2, on_rank)[1].equal(original.eval().generate(batches[0], max_new_tokens=4))
    saved = type(original).from_pretrained(tmp_path).state_dict()
    assert all(x.equal(saved[name]) for name, x in original.state_dict().items())


def test_zero_3_keeps_no_weight_between_the_passes():
    def on_rank():
        model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(16)))
        before = core.pooled_bytes()
        model, _ = lambent.boost(model, LAMB(model.parameters()), zero=3)
        loss = model(torch.ones(256)).sum()
        held = core.pooled_bytes() - before
        loss.backward()
        return held, gradients(model)

    whole_state = 16 * 256 * 256 * 16
    held, found = on_ranks(4, on_rank)[0]
    assert held < 1.05 * whole_state / 4
    assert len(found) == 32


def test_ctrl_c_in_a_forward_pass_leaves_no_old_casts():
    layer = nn.Linear(2, 2)
    layer, _ = lambent.boost(layer, LAMB(layer.parameters()), precision="bf16")

    def interrupt(*_):
        raise KeyboardInterrupt

    with layer.register_forward_hook(interrupt, prepend=True), pytest.raises(KeyboardInterrupt):
        layer(torch.ones(2))
    for parameter in layer.parameters():
        nn.init.ones_(parameter)
    assert layer(torch.ones(2)).tolist() == [3, 3]
    assert not torch.is_autocast_enabled("cpu")


def unequal_passes(model):
    for _ in range(1 + lambent.join()[0]):
        model(torch.ones(2, 3)).sum().backward()


def write_to_a_view(model, _):
    with torch.no_grad():
        model[0].weight[0].zero_()


@pytest.mark.parametrize(
    ("norm", "mistake", "message"),
    [
        (nn.BatchNorm1d, lambda m, o: (unequal_passes(m), o.step()), "shared batch norm"),
        (nn.LayerNorm, lambda m, o: (unequal_passes(m), m[0].bias.grad.norm()), "pass clip="),
        (
            nn.LayerNorm,
            lambda m, o: o.step() if lambent.join()[0] else m.state_dict(),
            "different calls",
        ),
        (nn.LayerNorm, write_to_a_view, "write to the parameter itself"),
        (nn.LayerNorm, lambda m, _: m[0].weight.data, r"has no \.data"),
    ],
)
def test_what_would_hang_or_be_lost_on_ranks_is_an_error(norm, mistake, message):
    def on_rank():
        model = nn.Sequential(nn.Linear(3, 3), norm(3))
        mistake(*lambent.boost(model, LAMB(model.parameters()), zero=3))

    with pytest.raises(lambent.Error, match=message):
        on_ranks(2, on_rank)


def test_mistakes_are_refused_by_name(tmp_path):
    def boosted(optimizer=LAMB, **options):
        layer = nn.Linear(3, 3)
        return lambent.boost(layer, optimizer(layer.parameters()), **options)

    model, optimizer = boosted()
    model(torch.ones(3)).sum().backward()
    optimizer.save(tmp_path / "saved")
    other = nn.Linear(4, 3, dtype=torch.float64)
    for mistake, message in [
        (lambda: boosted(torch.optim.Adam), r"cannot shard torch.optim.adam.Adam; it takes"),
        (lambda: boosted(lambda p: torch.optim.AdamW(p, amsgrad=True)), "no option 'amsgrad'"),
        (lambda: boosted(lambda p: torch.optim.SGD(p, dampening=0.1)), "no option 'dampening'"),
        (lambda: boosted(zero=4), "zero must be one of"),
        (lambda: lambent.boost(model, LAMB(model.parameters())), "boosted already"),
        (lambda: lambent.boost(nn.Linear(3, 3), LAMB(other.parameters())), "the model lacks"),
        (lambda: lambent.boost(other, LAMB(other.parameters())), "weight is double"),
        (lambda: model.weight.grad.clamp_(-1, 1), "cannot do aten.clamp_"),
        (lambda: optimizer.add_param_group({"params": []}), "before boost"),
        (lambda: optimizer.save(tmp_path / "saved"), "exists; name a new folder"),
        (lambda: optimizer.save(tmp_path / "new", decoder=json.JSONDecoder), "plain Python data"),
        (lambda: boosted(LARS)[1].load(tmp_path / "saved"), "momentum_buffer"),
    ]:
        with pytest.raises(lambent.Error, match=message):
            mistake()

    def unlike():
        layer = nn.Linear(3, 3 + lambent.join()[0])
        lambent.boost(layer, LAMB(layer.parameters()))

    with pytest.raises(lambent.Error, match="ranks 0 and 1 differ"):
        on_ranks(2, unlike)
    with pytest.raises(lambent.Error, match="bias requires a gradient but is not in the optimizer"):
        on_ranks(2, lambda: boosted(lambda p: LAMB([next(p)])))
