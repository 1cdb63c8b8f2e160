"""Models that Lambent has no native form of, and a loop that trains them with boost or without."""

from typing import NamedTuple

import timm
import torch
import transformers
from matching import assert_close, assert_gradients_match, assert_weights_match
from torch import nn

import lambent

BATCH = 12
_WORDS = 61


def _language_model(kind, **settings):
    config = kind.config_class(vocab_size=_WORDS, **settings)
    return kind(config), lambda: torch.randint(1, _WORDS, (BATCH, 9))


def _t5():
    sizes = {"d_model": 24, "d_kv": 6, "d_ff": 37, "num_layers": 2, "num_heads": 3}
    settings = {"dropout_rate": 0, "decoder_start_token_id": 0, "feed_forward_proj": "gated-gelu"}
    return _language_model(transformers.T5ForConditionalGeneration, **sizes, **settings)


_SIZES = {"hidden_size": 24, "intermediate_size": 37, "num_hidden_layers": 2}
_HEADS = {"num_attention_heads": 3, "num_key_value_heads": 1, "head_dim": 8}


def _resnet():
    # Smooth, since ReLU's units flip on rounding.
    blocks = {"block": timm.models.resnet.BasicBlock, "layers": [1] * 4, "channels": (8, 8, 12, 16)}
    model = timm.models.ResNet(**blocks, num_classes=5, act_layer="silu", replace_stem_pool=True)
    return model, lambda: torch.randn(BATCH, 3, 32, 32)


class Awkward(nn.Module):
    """Tied, frozen and unused parameters, a buffer, a scalar, and weights used by a parent."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(_WORDS, 64)
        self.attention = nn.MultiheadAttention(64, 2, batch_first=True, bias=False)
        self.recurrent = nn.GRU(64, 64, batch_first=True)
        self.frozen = nn.Linear(64, 64).requires_grad_(False)
        self.unused = nn.Linear(64, 64)
        self.head = nn.Linear(64, _WORDS)
        self.head.weight = self.embedding.weight
        self.temperature = nn.Parameter(torch.tensor(0.3))
        self.register_buffer("offset", torch.randn(64))

    def forward(self, ids):
        x = self.embedding(ids) + self.offset
        x = x + self.attention(x, x, x)[0] + x @ self.frozen.weight.T
        return self.head(self.recurrent(x)[0][:, -1]) * self.temperature


MODELS = {
    "resnet": _resnet,
    "t5": _t5,
    "gemma2": lambda: _language_model(transformers.Gemma2ForCausalLM, **_SIZES, **_HEADS),
    "mamba": lambda: _language_model(
        transformers.MambaForCausalLM, hidden_size=16, num_hidden_layers=2
    ),
    "llama": lambda: _language_model(transformers.LlamaForCausalLM, **_SIZES, **_HEADS),
    "awkward": lambda: (Awkward(), lambda: torch.randint(_WORDS, (BATCH, 9))),
}


def build(name, seed=0):
    """The model, in which no weight has a neutral value, and ten batches."""
    torch.manual_seed(seed)
    model, draw = MODELS[name]()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.05)
    torch.manual_seed(100)
    return model.train(), [draw() for _ in range(10)]


def loss_of(model, x):
    if hasattr(model, "config"):
        return model(input_ids=x, labels=x.contiguous()).loss
    return nn.functional.cross_entropy(model(x), (x.flatten(1)[:, 0] * 7).long() % 5)


def groups(model):
    matrices, vectors = (
        [p for p in model.parameters() if (p.dim() > 1) == m] for m in (True, False)
    )
    return [{"params": matrices}, {"params": vectors, "weight_decay": 0}]


def gradients(model):
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {name: g.whole() if hasattr(g, "whole") else g.clone() for name, g in found.items()}


def weights(model):
    return {name: x.clone() for name, x in model.state_dict().items()}


class History(NamedTuple):
    initial: dict
    gradients: dict  # of the first step
    losses: list
    norms: list
    weights: dict


def train(model, optimizer, batches, loss=loss_of, passes=1, scheduler=None):
    """This rank's share of each batch, in `passes` parts, with torch's clipping."""
    rank, size = lambent.join()
    initial, first, losses, norms = weights(model), None, [], []
    for batch in batches:
        total = torch.zeros(())
        for part in batch.chunk(size)[rank].chunk(passes):
            value = loss(model, part) / passes
            value.backward()
            total += value.item()
        first = first or gradients(model)
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        optimizer.step()
        optimizer.zero_grad()
        if scheduler:
            scheduler.step()
        if size > 1:
            torch.distributed.all_reduce(total)
        losses.append(total.item() / size)
    return History(initial, first, losses, norms, weights(model))


def assert_same_history(ours, theirs):
    assert all(x.equal(theirs.initial[name]) for name, x in ours.initial.items())
    assert_gradients_match(ours.gradients, theirs.gradients)
    for a, b in zip(ours.losses + ours.norms, theirs.losses + theirs.norms, strict=True):
        assert_close(a, b)
    assert_weights_match(ours.weights, theirs.weights, theirs.initial)
