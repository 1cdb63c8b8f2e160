"""Attention on a card: the calls that torch's fused kernels take, against float64."""

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matching import distance
from test_ops import DTYPES, assert_agree, plain_attention, randn

from lambent import ops

pytestmark = pytest.mark.card


def vendor_kernels(call):
    with torch.autograd.profiler.profile() as profile:
        call()
    names = " ".join(event.name for event in profile.function_events)
    return {kind for kind in ("flash", "cudnn", "efficient") if f"_{kind}_attention" in names}


@DTYPES
@settings(max_examples=40)
@given(
    batch=st.integers(1, 3),
    heads=st.sampled_from([(1, 1), (4, 2), (3, 1)]),
    length=st.integers(1, 150),
    width=st.sampled_from([7, 16, 40, 72, 128, 200]),
    causal=st.booleans(),
    window=st.sampled_from([0, 0, 1, 17]),
    cuts=st.lists(st.floats(0, 1), max_size=4),
)
@example(batch=2, heads=(4, 2), length=256, width=64, causal=True, window=0, cuts=[])
@example(batch=1, heads=(2, 2), length=512, width=64, causal=False, window=0, cuts=[0.5])
def test_any_mask(dtype, batch, heads, length, width, causal, window, cuts):
    torch.manual_seed(length)
    documents = sorted(int(cut * batch * length) for cut in cuts)
    inputs = [randn(batch, h, length, width, dtype=dtype) for h in (heads[0], heads[1], heads[1])]
    options = {"causal": causal, "window": window, "documents": documents}
    assert_agree(
        lambda *x: ops.attention(*x, **options),
        lambda *x: plain_attention(*x, **options)[0],
        inputs,
    )


@DTYPES
@pytest.mark.parametrize(("queries", "keys"), [(1, 200), (70, 135), (256, 300), (256, 120)])
@pytest.mark.parametrize("window", [0, 90])
def test_other_keys_than_queries(dtype, queries, keys, window):
    causal = queries <= keys
    window *= causal
    assert_agree(
        lambda *x: ops.attention(*x, causal, window=window),
        lambda *x: plain_attention(*x, causal, window)[0],
        [randn(2, 2, n, 24, dtype=dtype) for n in (queries, keys, keys)],
    )


@pytest.mark.parametrize(
    ("dtype", "options", "allowed"),
    [
        (torch.bfloat16, {}, ["flash", "cudnn"]),
        (torch.float16, {"documents": [9, 100]}, ["flash"]),
        (torch.bfloat16, {"window": 9, "dropout": 0.1}, ["flash"]),
        (torch.float32, {"documents": [9, 100]}, ["efficient"]),
    ],
)
def test_the_fused_kernels_are_used(dtype, options, allowed):
    q = randn(2, 2, 256, 64, dtype=dtype)
    used = vendor_kernels(lambda: ops.attention(q, q, q, **options).sum().backward())
    assert used in [{kind} for kind in allowed]


@pytest.mark.parametrize(
    ("queries", "documents"), [(64, []), (64, [20]), (256, [])], ids=["short", "packed", "long"]
)
def test_the_vendors_mask_is_seeded_and_the_same_in_both_passes(queries, documents):
    q, k = (randn(2, 4, length, 64, dtype=torch.bfloat16) for length in (queries, 64))
    identity = torch.eye(64).expand(2, 4, -1, -1).bfloat16()

    def dropped(q, k, v, seed=5):
        return ops.attention(q, k, v, False, 0.25, documents=documents, seed=seed)

    torch.manual_seed(0)
    following = torch.rand(3)
    torch.manual_seed(0)
    kept = dropped(q, k, identity) > 0
    assert torch.rand(3).equal(following), "the card's generator was disturbed"
    assert kept.equal(dropped(q, k, identity) > 0)
    assert not kept.equal(dropped(q, k, identity, seed=6) > 0)

    def oracle(q, k, v):
        return (plain_attention(q, k, identity.double(), False, 0, documents)[0] * kept / 0.75) @ v

    assert_agree(dropped, oracle, [q, k, randn(2, 4, 64, 64, dtype=torch.bfloat16)])
    assert abs(kept[1].float().mean().item() - 0.75) < 0.02


def test_in_fp32_the_mask_is_the_cpus():
    q = torch.randn(2, 2, 50, 16)
    on_card, on_cpu = (ops.attention(x, x, x, dropout=0.3, seed=1) for x in (q, q.cpu()))
    assert distance(on_card.cpu(), on_cpu) < 1e-5


def test_a_gradient_that_the_vendors_mask_rules_out_is_refused():
    q = randn(1, 1, 8, 8, dtype=torch.bfloat16)
    with pytest.raises(RuntimeError, match="log-sum-exp takes no gradient"):
        ops.attention(q, q, q, dropout=0.1, return_lse=True)[1].sum().backward()
