"""A card for machines that have none.

It is a torch device of its own, whose memory is the host's. Like a card, it refuses stray CPU
tensors, runs backward passes on its own thread, and delays copies on other streams; it also counts
the host's waits. Lambent's CUDA kernels run on it from their own source. The vendor's kernels are
written here from their contracts, so it cannot show where torch departs from those.
"""

import contextlib
import math
import types
from itertools import pairwise
from pathlib import Path

import torch
from lambent.native import core
from torch.nn.attention import SDPBackend

NAME = "standin"


def install():
    torch.utils.rename_privateuse1_backend(NAME)
    torch.ops.load_library(Path(core.__file__).parent / "lib/liblambent_stand_in.so")
    module = types.ModuleType(NAME)
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda _: None,
        get_device_name=lambda _: "a stand-in",
        get_device_properties=lambda _=None: types.SimpleNamespace(uuid="the only one"),
        manual_seed_all=lambda _: None,
        _is_in_bad_fork=lambda: False,
        device=lambda _: contextlib.nullcontext(),
        synchronize=lambda: None,
    )
    torch._register_device_module(NAME, module)
    for name, function in _KERNELS.items():
        _library.impl(name, function, "PrivateUse1")


def _documents(q, k, starts_q, starts_k):
    """Indices of [sequences, tokens]."""
    if starts_q is None:
        return [((i, slice(None)), (i, slice(None))) for i in range(len(q))]
    assert len(q) == 1
    assert starts_q.dtype == starts_k.dtype == torch.int32
    assert starts_q.device == starts_k.device != torch.device("cpu")
    sides = [[(0, slice(*ends)) for ends in pairwise(_read(s))] for s in (starts_q, starts_k)]
    return list(zip(*sides, strict=True))


def _host(x):
    """Through pinned memory, which counts as no wait."""
    copy = torch.empty(x.shape, dtype=x.dtype, device="cpu", pin_memory=True)
    return copy.copy_(x.detach(), non_blocking=True).clone()


def _read(x):
    return _host(x).tolist()


def _card(x, dtype):
    return x.to(dtype).contiguous().pin_memory().to(NAME, non_blocking=True)


def _attend(tensors, starts, scale, window, dropout=0.0, seed=0):
    """Forward from q, k and v, or backward with the output, its gradient and the log-sum-exp too.

    All are [sequences, tokens, heads, width]. The last query stands at the last key.
    """
    for x in tensors[:5]:
        assert x.stride(-1) == 1
        assert all(n % 8 == 0 for n in (x.size(-1), x.storage_offset(), *x.stride()[:-1]))
    q, k, v, *rest = (_host(x).double() for x in tensors)
    sharing = q.size(2) // k.size(2)
    results = [q * math.nan, q[..., :1] * math.nan] if not rest else [x * 0 for x in (q, k, v)]
    draws = torch.Generator().manual_seed(seed)
    for queries, keys in _documents(q, k, *starts):
        qs = q[queries].transpose(0, 1)
        ks, vs = (x[keys].transpose(0, 1).repeat_interleave(sharing, 0) for x in (k, v))
        scores = qs @ ks.mT * scale
        behind, ahead = (limit if 0 <= limit < ks.size(1) else 10**6 for limit in window)
        shift = ks.size(1) - qs.size(1)
        visible = torch.ones_like(scores, dtype=torch.bool).triu(shift - behind).tril(shift + ahead)
        assert visible.any(-1).all(), "the kernels give such a query a log-sum-exp of +inf"
        scores = scores.masked_fill(~visible, -math.inf)
        kept = (torch.rand(scores.shape, generator=draws, device="cpu") >= dropout) / (1 - dropout)
        if not rest:
            results[0][queries] = (scores.softmax(-1) * kept @ vs).transpose(0, 1)
            results[1][queries] = scores.logsumexp(-1, keepdim=True).transpose(0, 1)
            continue
        out, given, log_sum = (x[queries].transpose(0, 1) for x in rest)
        p = (scores - log_sum).exp()
        slope = p * (given @ vs.mT * kept - (given * out).sum(-1, keepdim=True)) * scale
        results[0][queries] = (slope @ ks).transpose(0, 1)
        for result, each in zip(results[1:], (slope.mT @ qs, (p * kept).mT @ given), strict=True):
            result[keys] = each.unflatten(0, (-1, sharing)).sum(1).transpose(0, 1)
    return results


def _flash_window(causal, window_size_left=None, window_size_right=None):
    left, right = (-1 if x is None else x for x in (window_size_left, window_size_right))
    return left, 0 if causal else right


def _flash_forward(
    q, k, v, starts_q, starts_k, _q, _k, dropout, causal, _debug, *, scale, **window
):
    assert q.dtype in (torch.bfloat16, torch.float16)
    assert q.dim() == (4 if starts_q is None else 3)
    seed = (
        torch.randint(2**62, (2,), device="cpu") if dropout else torch.tensor([0, 0], device="cpu")
    )
    inputs = [x if starts_q is None else x[None] for x in (q, k, v)]
    window = _flash_window(causal, **window)
    out, log_sum = _attend(inputs, (starts_q, starts_k), scale, window, dropout, int(seed[0]))
    log_sum = log_sum[..., 0].mT if starts_q is None else log_sum[0, ..., 0].T
    state = _card(seed, torch.int64).view(torch.uint64)
    return _card(out, q.dtype).view(q.shape), _card(log_sum, torch.float32), state, state, q[:0]


def _flash_backward(given, q, k, v, out, log_sum, starts_q, starts_k, *more, scale, **window):
    _, _, dropout, causal, state, _ = more
    assert log_sum.is_contiguous()
    assert state.dtype == torch.uint64
    inputs = [
        x if starts_q is None else x[None] for x in (q, k, v, out, given, log_sum.mT[..., None])
    ]
    seed = _read(state.view(torch.int64))[0] if dropout else 0
    window = _flash_window(causal, **window)
    results = _attend(inputs, (starts_q, starts_k), scale, window, dropout, seed)
    return tuple(_card(y, x.dtype).view(x.shape) for x, y in zip((q, k, v), results, strict=True))


def _cudnn_forward(q, k, v, _bias, _log_sum, dropout=0.0, causal=False, *, scale):
    assert not dropout
    assert not causal or q.size(2) == k.size(2), "its causal mask starts at the first key"
    inputs = [x.transpose(1, 2) for x in (q, k, v)]
    out, log_sum = _attend(inputs, (None, None), scale, _flash_window(causal))
    results = _card(out, q.dtype).transpose(1, 2), _card(log_sum.transpose(1, 2), torch.float32)
    return *results, None, None, q.size(2), k.size(2), q[:0], q[:0], None


def _cudnn_backward(given, q, k, v, out, log_sum, *more, scale):
    assert log_sum.is_contiguous()
    assert log_sum.shape == (*q.shape[:3], 1)
    inputs = [x.transpose(1, 2) for x in (q, k, v, out, given, log_sum)]
    results = _attend(inputs, (None, None), scale, _flash_window(more[-1]))
    return tuple(_card(x, q.dtype).transpose(1, 2) for x in results)


_EFFICIENT_MASKS = {0: (-1, -1), 2: (-1, 0)}


def _efficient_forward(q, k, v, _bias, starts_q, starts_k, longest, _k, dropout, mask, _, *, scale):
    assert q.size(2) == k.size(2)
    assert not dropout
    out, log_sum = _attend([q, k, v], (starts_q, starts_k), scale, _EFFICIENT_MASKS[mask])
    rows = [log_sum[queries][..., 0].T for queries, _ in _documents(q, k, starts_q, starts_k)]
    room = math.ceil(longest / 32) * 32
    padded = [torch.nn.functional.pad(x, (0, room - x.size(1)), value=math.inf) for x in rows]
    return _card(out, q.dtype), _card(torch.stack(padded), torch.float32), q[:0], q[:0], longest, 0


def _efficient_backward(given, q, k, v, _bias, out, starts_q, starts_k, *more, scale):
    longest, _, padded, _, _, _, mask, _ = more
    assert out.is_contiguous()
    assert padded.is_contiguous()
    assert padded.size(2) == math.ceil(longest / 32) * 32
    log_sum = torch.empty(*q.shape[:3], 1, device="cpu")
    documents = _documents(q, k, starts_q, starts_k)
    for rows, (queries, _) in zip(_host(padded), documents, strict=True):
        log_sum[queries] = rows.T[: len(log_sum[queries]), :, None]
    inputs = [q, k, v, out, given, log_sum]
    results = _attend(inputs, (starts_q, starts_k), scale, _EFFICIENT_MASKS[mask])
    return *(_card(x, q.dtype) for x in results), None


def _widening_addmm(start, a, b, dtype, *, out):
    assert a.dtype == b.dtype != dtype == out.dtype == start.dtype
    return torch.addmm(start, a.to(dtype), b.to(dtype), out=out)


def _widening_mm(a, b, dtype, *, out):
    assert a.dtype == b.dtype != dtype == out.dtype
    return torch.mm(a.to(dtype), b.to(dtype), out=out)


def _convolution(x, weight, bias, *settings):
    tensors = [None if y is None else _host(y) for y in (x, weight, bias)]
    return _card(torch.convolution(*tensors, *settings), x.dtype)


def _group_norm(x, weight, bias, *settings):
    """torch 2.11's form for other devices fails on channels that come last."""
    tensors = [None if y is None else _host(y) for y in (x, weight, bias)]
    return tuple(_card(y, x.dtype) for y in torch.native_group_norm(*tensors, *settings))


_library = torch.library.Library("aten", "IMPL")
_KERNELS = {
    "_flash_attention_forward": _flash_forward,
    "_flash_attention_backward": _flash_backward,
    "_scaled_dot_product_cudnn_attention": _cudnn_forward,
    "_scaled_dot_product_cudnn_attention_backward": _cudnn_backward,
    "_efficient_attention_forward": _efficient_forward,
    "_efficient_attention_backward": _efficient_backward,
    "_fused_sdp_choice": lambda *_, **__: int(SDPBackend.CUDNN_ATTENTION),
    "addmm.dtype_out": _widening_addmm,
    "mm.dtype_out": _widening_mm,
    "convolution_overrideable": _convolution,
    "native_group_norm": _group_norm,
}
