"""Each operation, on each instruction set, against float64 written with torch's own functions."""

import math

import pytest
import torch
import torch.nn.functional as F
from forms import use_form
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matching import distance

from lambent import ops

pytestmark = pytest.mark.card
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def results(function, inputs):
    """The outputs, then the gradients of a fixed random mix of them."""
    outputs = function(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    generator = torch.Generator().manual_seed(1)
    mix = [
        torch.randn(y.shape, generator=generator, device="cpu").bfloat16().to(y) for y in outputs
    ]
    return [*outputs, *torch.autograd.grad(outputs, inputs, mix)]


def assert_agree(ours, oracle, inputs):
    tolerance = 1e-2 if any(x.dtype == torch.bfloat16 for x in inputs) else 1e-5
    wide = [x.detach().double().requires_grad_() for x in inputs]
    for index, (a, b) in enumerate(zip(results(ours, inputs), results(oracle, wide), strict=True)):
        # The floor is for results whose true value is zero, such as one key's gradient.
        allowed = tolerance * (b.norm() + 0.1 * math.sqrt(b.numel()))
        assert a.shape == b.shape
        assert (a.double() - b).norm() <= allowed, f"result {index} differs"


def plain_attention(q, k, v, causal, window=0, documents=(), scale=None):
    batch, heads, length, width = q.shape
    k, v = (x.repeat_interleave(heads // x.size(1), 1) for x in (k, v))
    behind = torch.arange(k.size(2) - length, k.size(2))[:, None] - torch.arange(k.size(2))
    visible = (behind >= 0 if causal else True) & (behind.abs() < (window or math.inf))
    if documents:
        owner = torch.bucketize(torch.arange(batch * length), torch.tensor(documents), right=True)
        owner = owner.view(batch, 1, length, 1)
        visible = visible & (owner == owner.mT)
    scores = (q @ k.mT * (scale or width**-0.5)).masked_fill(~visible, -math.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


@DTYPES
@settings(max_examples=20)
@given(
    batch=st.integers(1, 2),
    heads=st.sampled_from([(1, 1), (3, 3), (4, 2), (3, 1)]),
    length=st.integers(1, 300),
    width=st.sampled_from([1, 7, 16, 40, 64, 80, 128]),
    causal=st.booleans(),
    window=st.sampled_from([0, 0, 1, 17, 130]),
    cuts=st.lists(st.floats(0, 1), max_size=4),
)
@example(batch=1, heads=(2, 1), length=513, width=64, causal=True, window=0, cuts=[])
@example(batch=2, heads=(2, 2), length=400, width=33, causal=False, window=150, cuts=[0.3])
def test_attention(instruction_set, dtype, batch, heads, length, width, causal, window, cuts):
    torch.manual_seed(length)
    documents = sorted(int(cut * batch * length) for cut in cuts)
    inputs = [randn(batch, h, length, width, dtype=dtype) for h in (heads[0], heads[1], heads[1])]
    options = {"causal": causal, "window": window, "documents": documents}
    assert_agree(
        lambda *x: ops.attention(*x, **options, return_lse=True),
        lambda *x: plain_attention(*x, **options),
        inputs,
    )


@DTYPES
@pytest.mark.parametrize(("queries", "keys"), [(1, 200), (70, 135), (1, 1)])
def test_attention_puts_the_last_query_at_the_last_key(instruction_set, dtype, queries, keys):
    inputs = [randn(2, 2, n, 24, dtype=dtype) for n in (queries, keys, keys)]
    assert_agree(
        lambda *x: ops.attention(*x, window=90, scale=0.3, return_lse=True),
        lambda *x: plain_attention(*x, True, 90, scale=0.3),
        inputs,
    )


@DTYPES
@pytest.mark.parametrize(("keys", "width"), [(1, 8), (16, 64), (37, 40), (700, 130)])
@pytest.mark.parametrize(("causal", "window"), [(True, 0), (True, 21), (False, 0)])
def test_attention_for_one_new_token(instruction_set, dtype, keys, width, causal, window):
    inputs = [randn(2, h, n, width, dtype=dtype) for h, n in ((6, 1), (2, keys), (2, keys))]
    assert_agree(
        lambda *x: ops.attention(*x, causal, window=window, return_lse=True),
        lambda *x: plain_attention(*x, causal, window),
        inputs,
    )


def test_attention_follows_scores_that_keep_growing(instruction_set):
    q, k, v = (randn(1, 1, 400, 8) for _ in range(3))
    with torch.no_grad():
        q[..., 0], k[..., 0] = 1, torch.linspace(-150, 150, 400)
    out = ops.attention(q, k, v, scale=1.0)
    assert (
        distance(out, plain_attention(q.double(), k.double(), v.double(), True, scale=1)[0]) < 1e-4
    )


@pytest.mark.parametrize(("queries", "keys"), [(80, 0), (80, 3), (1, 0)])
def test_a_query_that_sees_no_key_gives_zeros(instruction_set, queries, keys):
    q, k, v = randn(1, 2, queries, 8), randn(1, 2, keys, 8), randn(1, 2, keys, 8)
    out, lse = ops.attention(q, k, v, return_lse=True)
    assert out[:, :, : queries - keys].eq(0).all()
    assert lse[:, :, : queries - keys].eq(-math.inf).all()
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), (q, k, v)))


def test_attention_takes_any_strides(instruction_set):
    def views(x):
        return (
            x[0].transpose(1, 2),
            x[1].permute(0, 2, 3, 1).mT.flip(-1),
            x[2, :1].expand(2, -1, -1, -1).transpose(1, 2),
        )

    assert_agree(
        lambda x: ops.attention(*views(x)).mT.sum(1),
        lambda x: plain_attention(*views(x), True)[0].mT.sum(1),
        [randn(3, 2, 50, 4, 10)],
    )


@pytest.mark.cpu_only  # a card has the vendor's mask in bf16
@DTYPES
def test_attention_dropout_has_one_mask_forward_and_backward(instruction_set, dtype):
    length, p = 150, 0.3
    options = {"causal": False, "dropout": p, "seed": 5}
    zeros, identity = torch.zeros(2, 4, length, length), torch.eye(length).expand(2, 4, -1, -1)
    use_form("aten")
    kept = ops.attention(zeros, zeros, identity, **options) > 0
    use_form(instruction_set)

    def oracle(q, k, v):
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        return ((q @ k.mT / 4).softmax(-1) * kept / (1 - p)) @ v

    inputs = [randn(2, heads, length, 16, dtype=dtype) for heads in (4, 2, 2)]
    assert_agree(lambda *x: ops.attention(*x, **options), oracle, inputs)


def test_dropout_masks_are_fair_and_unrelated():
    zeros, identity = torch.zeros(2, 2, 256, 256), torch.eye(256).expand(2, 2, -1, -1)
    masks = torch.stack(
        [ops.attention(zeros, zeros, identity, False, 0.25, seed=s) > 0 for s in (1, 2)]
    )
    centred = (masks.double() - 0.75) / math.sqrt(0.25 * 0.75)
    limit = 5 / math.sqrt(masks.numel() / 2)
    assert centred.mean().abs() < limit
    for dim in range(5):
        assert (centred * centred.roll(1, dim)).mean().abs() < limit


def test_dropout_follows_torchs_seed():
    def draw(seed):
        torch.manual_seed(seed)
        return [ops.rms_norm(torch.ones(4, 64), dropout=0.5) for _ in range(2)]

    assert torch.equal(draw(1)[0], draw(1)[0])
    assert not torch.equal(*draw(1))


@DTYPES
@settings(max_examples=15)
@given(
    rows=st.integers(1, 200),
    width=st.integers(3, 300),
    centred=st.booleans(),
    p=st.sampled_from([0.0, 0.2]),
)
def test_norm_with_residual(instruction_set, dtype, rows, width, centred, p):
    torch.manual_seed(rows)
    use_form("aten")
    ones = torch.ones(rows, width)
    factors = ops.rms_norm(ones, residual=0 * ones, dropout=p, seed=3)[1]
    use_form(instruction_set)

    def ours(x, residual, weight, bias=None):
        options = {"eps": 1e-3, "residual": residual, "dropout": p, "seed": 3}
        return (
            ops.layer_norm(x, weight, bias, **options)
            if centred
            else ops.rms_norm(x, weight, **options)
        )

    def oracle(x, residual, weight, bias=None):
        total = x * factors + residual
        if centred:
            return F.layer_norm(total, (width,), weight, bias, 1e-3), total
        return F.rms_norm(total, (width,), weight, 1e-3), total

    vectors = [randn(width) for _ in range(1 + centred)]
    assert_agree(ours, oracle, [randn(rows, width, dtype=dtype), randn(rows, width), *vectors])


@DTYPES
def test_norm_alone_on_any_shape(instruction_set, dtype):
    x = randn(2, 33, 5, dtype=dtype)
    assert_agree(lambda x: ops.layer_norm(x.mT), lambda x: F.layer_norm(x.mT, (33,)), [x])


def test_layer_norm_keeps_its_accuracy_far_from_zero(instruction_set):
    x = torch.randn(8, 512) + 1000
    assert distance(ops.layer_norm(x), F.layer_norm(x.double(), (512,))) < 1e-3


ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


@DTYPES
@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(1, 1), (3, 5, 37), (300, 130), (0, 4)])
def test_bias_with_activation(instruction_set, dtype, name, shape):
    inputs = [randn(*shape, dtype=dtype), randn(shape[-1])]
    assert_agree(
        lambda x, b: ops.bias_activation(x, b, name), lambda x, b: ACTIVATIONS[name](x + b), inputs
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_hold_at_extremes_and_pass_nan_on(instruction_set, name):
    x = torch.tensor([-1e6, -200, -20, -1e-20, 0, 20, 200, 1e6], requires_grad=True)
    assert_agree(lambda x: ops.bias_activation(x, None, name), ACTIVATIONS[name], [x])
    assert ops.bias_activation(torch.tensor([math.nan]).bfloat16(), None, name).isnan().all()


@DTYPES
@pytest.mark.parametrize("shape", [(2, 2), (7, 3, 70), (130, 256)])
def test_swiglu(instruction_set, dtype, shape):
    def oracle(x, bias):
        gate, up = (x + bias).chunk(2, -1)
        return F.silu(gate) * up

    assert_agree(ops.swiglu, oracle, [randn(*shape, dtype=dtype), randn(shape[-1])])


@DTYPES
@pytest.mark.parametrize("width", [2, 70, 512])
def test_weights_and_biases_may_be_bf16(instruction_set, dtype, width):
    def ours(x, weight, bias, shift):
        return ops.layer_norm(x, weight, bias, eps=0.1), ops.bias_activation(x, shift, "silu")

    def oracle(x, weight, bias, shift):
        return F.layer_norm(x, (width,), weight, bias, 0.1), F.silu(x + shift)

    vectors = randn(3, width + 1, dtype=torch.bfloat16)[:, 1:]  # not aligned
    assert_agree(ours, oracle, [randn(300, width, dtype=dtype), *vectors])


@DTYPES
@pytest.mark.parametrize(("width", "leading"), [(2, ()), (42, (2,)), (128, (1,))])
def test_rotary(instruction_set, dtype, width, leading):
    angles = torch.randn(*leading, 19, width // 2)

    def oracle(x):
        turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles.double()).unsqueeze(-3)
        return torch.cat([turned.real, turned.imag], -1)

    x = randn(2, 3, 19, width, dtype=dtype)
    assert_agree(lambda x: ops.rotary(x, angles.cos(), angles.sin()), oracle, [x])

    def on_neighbours(x):
        return (
            oracle(torch.cat([x[..., ::2], x[..., 1::2]], -1)).unflatten(-1, (2, -1)).mT.flatten(-2)
        )

    assert_agree(
        lambda x: ops.rotary(x, angles.cos(), angles.sin(), neighbours=True), on_neighbours, [x]
    )


@DTYPES
@settings(max_examples=10)
@given(tokens=st.integers(1, 600), width=st.integers(1, 100), classes=st.integers(2, 400))
@example(tokens=700, width=33, classes=3301)
@example(tokens=3, width=3300, classes=70)
@example(tokens=60, width=64, classes=301)
def test_head_with_cross_entropy(instruction_set, dtype, tokens, width, classes):
    torch.manual_seed(tokens)
    labels = torch.randint(classes, (tokens,))
    labels[1::5] = -100
    weight = (torch.randn(classes, width) / math.sqrt(width)).to(dtype).requires_grad_()
    assert_agree(
        lambda x, w: 1024 * ops.linear_cross_entropy(x, w, labels),
        lambda x, w: 1024 * F.cross_entropy(x @ w.T, labels),
        [randn(tokens, width, dtype=dtype), weight],
    )


def test_a_batch_without_labels_has_zero_loss_and_gradients(form):
    inputs = randn(4, 8), randn(5, 8)
    loss = ops.linear_cross_entropy(*inputs, torch.full((4,), -100))
    assert all(x.eq(0).all() for x in (loss, *torch.autograd.grad(loss, inputs)))


def test_float64_takes_the_aten_forms_and_passes_gradcheck():
    q, k, v = (randn(1, 2, 5, 4, dtype=torch.float64) for _ in range(3))
    assert torch.autograd.gradcheck(lambda *x: ops.attention(*x, dropout=0.2, seed=1), (q, k, v))


def test_shapes_come_out_on_the_meta_device():
    q = torch.empty(2, 4, 9, 8, device="meta")
    assert ops.attention(q, q[:, :2], q[:, :2], dropout=0.1).shape == q.shape
    assert ops.swiglu(ops.layer_norm(q)).shape == (2, 4, 9, 4)


@pytest.mark.cpu_only
def test_bf16_works_with_onednn_turned_off():
    q = randn(1, 1, 20, 16, dtype=torch.bfloat16)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        out = ops.attention(q, q, q)
    assert distance(out, ops.attention(q, q, q)) < 1e-2


X = torch.ones(1, 4, 6, 8)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.attention(X, X[:, :3], X[:, :3]), "3 key heads must divide the 4"),
        (lambda: ops.attention(X[0], X[0], X[0]), "must be .batch, heads"),
        (lambda: ops.attention(X, X.bfloat16(), X), "one floating-point type"),
        (lambda: ops.attention(X, X, X, documents=[4, 2]), "must ascend"),
        (lambda: ops.attention(X, X, X, dropout=1.0), "below 1"),
        (lambda: ops.layer_norm(X, torch.ones(7)), r"shape \[8\]"),
        (lambda: ops.swiglu(X[..., :7]), "even width"),
        (lambda: ops.bias_activation(X, None, "tanh"), "'tanh' is not supported"),
        (lambda: ops.rotary(X, X[0, 0], X[0, 0]), r"must be \[6, 4\]"),
        (
            lambda: ops.linear_cross_entropy(X[0, 0], X[0, 0], torch.arange(1, 7)),
            "label 6 is outside",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_second_derivative_is_refused_not_wrong():
    x = randn(3, 8)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(ops.swiglu(x).sum(), x, create_graph=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, stray: ops.attention(x, stray, x),
        lambda x, stray: ops.layer_norm(x, stray[0, 0, 0]),
        lambda x, stray: ops.rms_norm(x, residual=stray),
        lambda x, stray: ops.swiglu(x, stray[0, 0, 0]),
        lambda x, stray: ops.rotary(x, stray[0, 0, :, :4], stray[0, 0, :, :4]),
        lambda x, stray: ops.linear_cross_entropy(x, x[0, 0], stray[..., 0].long()),
    ],
)
def test_a_tensor_on_another_device_is_refused(form, device, call):
    x = X.to("meta" if device.type == "cpu" else device)
    with pytest.raises(RuntimeError, match=r"one device"):
        call(x, X)
