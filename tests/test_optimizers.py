"""The optimizers against float64, timm and torch; then the traps that peers have fallen into."""

import copy
import io
import math

import pytest
import timm.optim
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matching import distance
from reference_optimizers import Lamb, Lars

import lambent
from lambent.optim import LAMB, LARS, SGD, AdamW, FusedLAMB

pytestmark = pytest.mark.card
SHAPES = [(1,), (17,), (33, 65), (3, 5, 7), (300, 257), ()]
EVERY = pytest.mark.parametrize("kind", [LAMB, LARS, AdamW, SGD, FusedLAMB])
ADAPTIVE = pytest.mark.parametrize("kind", [LAMB, LARS])


def parameters(shapes=SHAPES, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape).to(dtype)) for shape in shapes]


def set_gradients(weights, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        weight.grad = (
            torch.randn(weight.shape, generator=generator, device="cpu").bfloat16().to(weight)
        )


def run(optimizer, seeds=range(5)):
    weights = [p for group in optimizer.param_groups for p in group["params"]]
    for seed in seeds:
        set_gradients(weights, seed)
        optimizer.step()
    return weights


def assert_same_change(ours, theirs, tolerance=1e-4):
    for a, b, start in zip(ours, theirs, parameters(), strict=True):
        assert distance(a.double() - start, b.double() - start) < tolerance


LAMB_OPTIONS = [
    {},
    {"betas": (0.5, 0.8)},
    {"eps": 0.1},
    {"weight_decay": 0.0},
    {"adapt": False},
    {"bias_correction": False, "adapt": False},
    {"grad_averaging": False, "weight_decay": 1.0},
    {"decoupled_decay": False, "weight_decay": 0.5},
    {"min_trust": 2.0},
    {"max_trust": 0.5},
]
LARS_OPTIONS = [
    {},
    {"momentum": 0.0},
    {"weight_decay": 0.3},
    {"eps": 1.0},
    {"adapt": False},
    {"nesterov": True},
    {"lr_in_momentum": False},
    {"decay_in_norm": True, "weight_decay": 0.3},
]
CASES = [(LAMB, Lamb, o) for o in LAMB_OPTIONS]
CASES += [(LARS, Lars, o | {"trust_coefficient": 0.5}) for o in LARS_OPTIONS]


@pytest.mark.parametrize(("kind", "reference", "options"), CASES)
def test_every_option_matches_float64(instruction_set, kind, reference, options):
    weights = parameters()
    optimizer = kind(weights, **options)
    expected = [w.detach().double() for w in weights]
    references = [reference(**options) for _ in weights]
    for step, lr in enumerate([0.1, 0.3, 0.2, 0.05]):
        set_gradients(weights, step)
        optimizer.param_groups[0]["lr"] = lr
        optimizer.step()
        expected = [
            r.step(e, w.grad, lr) for r, e, w in zip(references, expected, weights, strict=True)
        ]
    assert_same_change(weights, expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda p: LAMB(p, 0.1, max_grad_norm=1.0), lambda p: timm.optim.Lamb(p, 0.1)),
        (lambda p: FusedLAMB(p, 0.1), lambda p: timm.optim.Lamb(p, 0.1)),
        (
            lambda p: FusedLAMB(p, 0.1, weight_decay=0),
            lambda p: timm.optim.Lamb(p, 0.1, weight_decay=0),
        ),
        (
            lambda p: FusedLAMB(p, 0.1, weight_decay=0, use_nvlamb=True),
            lambda p: timm.optim.Lamb(p, 0.1, weight_decay=0, always_adapt=True),
        ),
        (
            lambda p: LARS(p, 20, 0.9, 0.01, eps=1e-8, lr_in_momentum=False),
            lambda p: timm.optim.Lars(p, 20, momentum=0.9, weight_decay=0.01),
        ),
        (lambda p: AdamW(p, 0.1), lambda p: torch.optim.AdamW(p, 0.1)),
        (
            lambda p: SGD(p, 0.1, weight_decay=0.1, nesterov=True),
            lambda p: torch.optim.SGD(p, 0.1, 0.9, weight_decay=0.1, nesterov=True),
        ),
    ],
)
def test_peers_are_reproduced(form, ours, theirs):
    assert_same_change(run(ours(parameters())), run(theirs(parameters())))


@settings(max_examples=25)
@given(size=st.integers(1, 100_000), lr=st.floats(0.01, 1), scale=st.floats(1e-3, 1e3))
def test_lamb_moves_a_tensor_by_lr_times_its_norm(size, lr, scale):
    (weight,) = parameters([(size,)])
    before = weight.detach().double()
    weight.grad = scale * torch.randn(size)
    LAMB([weight], lr).step()
    assert (weight - before).norm().item() == pytest.approx(lr * before.norm().item(), rel=1e-4)


@ADAPTIVE
def test_results_do_not_depend_on_the_thread_count(kind):
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(run(kind(parameters([(700, 500), (9,)]), max_grad_norm=1.0)))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, *results))


@ADAPTIVE
def test_views_of_one_buffer_each_get_their_own_norm(form, kind):
    flat = torch.cat([p.detach().flatten() for p in parameters()])
    parts = flat.split([math.prod(shape) for shape in SHAPES])
    views = [
        torch.nn.Parameter(part.view(shape)) for part, shape in zip(parts, SHAPES, strict=True)
    ]
    assert_same_change(run(kind(views)), run(kind(parameters())), 1e-3)


@ADAPTIVE
@pytest.mark.parametrize(
    "mark", ["_is_flat_param", "_fsdp_flattened", "tensor_model_parallel", "ds_id"]
)
def test_a_shard_of_unknown_extent_is_refused(kind, mark):
    weights = parameters()
    setattr(weights[2], mark, 0 if mark == "ds_id" else True)
    with pytest.raises(lambent.Error, match="whole tensor's norm is unknown"):
        run(kind(weights))


def test_a_group_swapped_for_a_flat_partition_is_refused():
    optimizer = LAMB(parameters())
    optimizer.param_groups[0]["params"] = [torch.ones(100, requires_grad=True)]
    with pytest.raises(lambent.Error, match="flattened its group"):
        run(optimizer)


@ADAPTIVE
def test_zero_decay_leaves_adaptation_on(kind):
    adapted, plain = (run(kind(parameters(), weight_decay=0, adapt=a)) for a in (True, False))
    assert not torch.allclose(adapted[2], plain[2])


@EVERY
def test_a_bias_that_starts_at_zero_moves(form, kind):
    assert run(kind([torch.nn.Parameter(torch.zeros(8))]), [0])[0].ne(0).all()


@pytest.mark.parametrize(("kind", "_", "options"), CASES)
def test_options_and_state_survive_a_saved_state_dict(kind, _, options):
    first = kind(parameters(), lr=0.1, max_grad_norm=3.0, **options)
    weights = copy.deepcopy(run(first))
    file = io.BytesIO()
    torch.save(first.state_dict(), file)
    file.seek(0)
    second = kind(weights)
    second.load_state_dict(torch.load(file, weights_only=True))
    third = copy.deepcopy(second)
    expected = run(first, [7, 8])
    assert all(map(torch.equal, run(second, [7, 8]), expected))
    assert all(map(torch.equal, run(third, [7, 8]), expected))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: LAMB(p, lr=-1), "lr must be at least 0"),
        (lambda p: LAMB(p, lr=math.nan), "lr must be at least 0"),
        (lambda p: LAMB(p, betas=(0.9, 1.0)), "beta2 must be below 1"),
        (lambda p: LAMB(p, min_trust=2, max_trust=1), "must not exceed"),
        (lambda p: LARS(p, lr="fast"), "lr cannot be 'fast'"),
        (lambda p: LAMB([{"params": p, "trust_clip": True}]), "no option 'trust_clip'"),
        (lambda p: SGD([{"params": p, "dampening": 0.5}]), "no option 'dampening'"),
        (lambda p: FusedLAMB(p, amsgrad=True), "AMSGrad"),
        (
            lambda p: run(LAMB([{"params": p[:1], "max_grad_norm": 1}, {"params": p[1:]}])),
            "must agree",
        ),
    ],
)
def test_no_option_is_accepted_and_ignored(make, message):
    with pytest.raises(lambent.Error, match=message):
        make(parameters())


@EVERY
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_loading_keeps_the_state_of_16_bit_weights_in_fp32(kind, dtype):
    first = kind(parameters(dtype=dtype))
    second = kind(copy.deepcopy(run(first)))
    second.load_state_dict(first.state_dict())
    assert all(x.dtype == torch.float32 for state in second.state.values() for x in state.values())
    assert all(map(torch.equal, run(first, [9]), run(second, [9])))


@EVERY
def test_updates_too_small_for_bf16_add_up(instruction_set, kind):
    narrow = [torch.nn.Parameter(torch.ones(70, dtype=torch.bfloat16))]
    wide = [torch.nn.Parameter(torch.ones(70))]
    for weights in (narrow, wide):
        run(kind(weights, lr=0.05 if kind is LARS else 2e-4), [0] * 100)
    assert narrow[0].ne(1).any()
    assert torch.equal(narrow[0], wide[0].bfloat16())


def test_a_bf16_weight_that_the_user_overwrites_stays_the_truth():
    optimizer = LAMB(parameters([(50,)], torch.bfloat16), lr=1e-5)
    (weight,) = run(optimizer)
    weight.data.fill_(64)
    assert run(optimizer, [1])[0].eq(64).all()


@EVERY
def test_empty_tensors_and_missing_gradients_leave_the_others_alone(form, kind):
    weights, (empty, unused) = parameters(), parameters([(0, 4), (5,)])
    optimizer = kind([empty, *weights, unused], lr=0.1)
    optimizer.step()  # nothing has a gradient yet
    optimizer.param_groups[0].pop("step", None)
    before = unused.detach().clone()
    for seed in range(5):
        set_gradients([empty, *weights], seed)
        optimizer.step()
    assert_same_change(weights, run(kind(parameters(), lr=0.1)))
    assert torch.equal(unused, before)
    assert not optimizer.state.get(unused)


@ADAPTIVE
@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.clone(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: torch.stack([x, x], -1)[..., 0],
    ],
)
def test_strides_of_weight_and_gradient_may_differ(kind, arrange):
    (expected,) = parameters([(4, 3, 5, 2)])
    weight = torch.nn.Parameter(arrange(expected.detach()))
    optimizer = kind([weight], lr=0.1)
    for seed in range(3):
        set_gradients([expected], seed)
        weight.grad = expected.grad.mT.contiguous().mT
        optimizer.step()
    assert distance(weight, run(kind([expected], lr=0.1), range(3))[0]) < 1e-6


@pytest.mark.cpu_only
@EVERY
def test_a_sparse_gradient_is_refused_before_anything_changes(kind):
    weights = parameters()
    set_gradients(weights, 0)
    weights[2].grad = weights[2].grad.to_sparse()
    with pytest.raises(lambent.Error, match="sparse"):
        kind(weights).step()
    assert all(map(torch.equal, weights, parameters()))


@EVERY
def test_gradients_are_left_as_they_were(form, kind):
    weights, expected = run(kind(parameters(), max_grad_norm=0.1), [0]), parameters()
    set_gradients(expected, 0)
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(weights, expected, strict=True))


@EVERY
@pytest.mark.parametrize("unscale_first", [False, True])
def test_a_step_that_grad_scaler_skips_advances_nothing(form, device, kind, unscale_first):
    weights, gradients = parameters(), parameters()
    optimizer = kind(weights, lr=0.1, max_grad_norm=100.0)
    scaler = torch.amp.GradScaler(device.type)
    for seed, factor in [(0, math.inf), (0, 1), (1, math.inf), (1, 1), (2, 1)]:
        optimizer.zero_grad()
        set_gradients(gradients, seed)
        loss = sum((w * g.grad).sum() for w, g in zip(weights, gradients, strict=True))
        scaler.scale(loss * factor).backward()
        if unscale_first:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
    assert_same_change(weights, run(kind(parameters(), lr=0.1, max_grad_norm=100.0), range(3)))


@EVERY
def test_schedulers_closures_and_groups_work(kind):
    moving, frozen = parameters([(30,), (30,)])
    optimizer = kind([moving], lr=torch.tensor(0.1))
    optimizer.add_param_group({"params": [frozen], "lr": 0.0})
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

    def closure():
        optimizer.zero_grad()
        loss = moving.square().sum() + frozen.square().sum()
        loss.backward()
        return loss

    losses = []
    for _ in range(3):
        losses.append(optimizer.step(closure).item())
        scheduler.step()
    assert losses[2] < losses[0]
    assert float(optimizer.param_groups[0]["lr"]) == pytest.approx(0.0125)
    assert torch.equal(frozen, parameters([(30,), (30,)])[1])


def test_autograd_notices_a_step_between_forward_and_backward():
    (weight,) = parameters([(4,)])
    loss = weight.square().sum()
    run(LAMB([weight]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_fused_lamb_has_apexs_state_dict():
    optimizer = FusedLAMB(parameters(), adam_w_mode=False)
    weights = copy.deepcopy(run(optimizer))
    saved = optimizer.state_dict()
    assert saved["param_groups"] == [
        {
            "lr": 1e-3,
            "bias_correction": True,
            "betas": (0.9, 0.999),
            "eps": 1e-6,
            "weight_decay": 0.01,
            "grad_averaging": True,
            "max_grad_norm": 1.0,
            "step": 5,
            "params": list(range(6)),
        }
    ]
    assert all(state.keys() == {"exp_avg", "exp_avg_sq"} for state in saved["state"].values())
    resumed = FusedLAMB(weights, adam_w_mode=False)
    resumed.load_state_dict(saved)
    assert all(map(torch.equal, run(resumed, [6]), run(optimizer, [6])))


def test_fused_lamb_counts_steps_by_group_as_apex_does():
    early, late = parameters([(20,), (20,)])
    optimizer = FusedLAMB([early, late], 0.1, weight_decay=0, max_grad_norm=1e9)
    reference, start = Lamb(weight_decay=0, adapt=False), late.detach().clone()
    for weights in ([early], [early], [early, late]):
        set_gradients(weights, 0)
        optimizer.step()
    reference.t = 2
    assert distance(late, reference.step(start, late.grad, 0.1)) < 1e-6
