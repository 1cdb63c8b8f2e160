"""Our attention, head and optimizers inside transformers' own models and Trainer."""

import copy

import pytest
import torch
import transformers
from matching import assert_close, assert_gradients_match, assert_weights_match
from own_models import build, gradients, weights
from reference_optimizers import Lamb, as_optimizer
from tiny_encoders import make_bert
from tiny_models import VOCABULARY, make_model

import lambent
from lambent import hf, ops
from lambent.optim import LAMB

FAMILIES = {"gpt2": {}, "llama": {}, "mistral": {"sliding_window": 5}, "opt": {}}


def batch_of(kind):
    ids = torch.randint(3, VOCABULARY, (3, 23), generator=torch.Generator().manual_seed(0))
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids % 3 == 0, -100)}
    if kind == "packed":
        batch["position_ids"] = torch.cat([torch.arange(n) for n in (7, 1, 15)]).expand(3, -1)
    elif kind != "plain":
        real = torch.arange(23) < torch.tensor([[23], [4], [17]])
        real = real.flip(1) if kind == "left" else real
        predicted = real & real.roll(1, 1)
        batch |= {"attention_mask": real.long(), "labels": ids.masked_fill(~predicted, -100)}
    return batch


def loss_and_gradients(model, batch):
    loss = model(**{"use_cache": False} | batch).loss
    loss.backward()
    return loss.item(), gradients(model)


@pytest.fixture
def calls(monkeypatch):
    """The names of our operations, as they are called."""
    names = []
    for name in ("attention", "linear_cross_entropy"):
        real = getattr(ops, name)
        monkeypatch.setattr(
            ops, name, lambda *a, n=name, f=real, **k: names.append(n) or f(*a, **k)
        )
    return names


@pytest.mark.parametrize("kind", ["plain", "right", "left", "packed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_attention_and_head_match(tmp_path, calls, family, kind):
    model = make_model(tmp_path, family, **FAMILIES[family])
    loss, found = loss_and_gradients(hf.accelerate(copy.deepcopy(model)), batch_of(kind))
    assert calls == ["attention", "attention", "linear_cross_entropy"]
    expected, theirs = loss_and_gradients(model, batch_of(kind))
    assert_close(loss, expected)
    assert_gradients_match(found, theirs)


@pytest.mark.parametrize("kind", ["plain", "right", "packed"])
@pytest.mark.parametrize(("family", "ranks", "zero"), [("gpt2", 2, 1), ("mistral", 3, 3)])
def test_a_split_batch_under_boost_matches(tmp_path, family, ranks, zero, kind):
    model = make_model(tmp_path, family, **FAMILIES[family])

    def on_rank():
        lambent.boost(hf.accelerate(model), LAMB(model.parameters()), zero=zero)
        return loss_and_gradients(model, hf.split_batch(model, batch_of(kind)))

    results = lambent.launch(on_rank, ranks, timeout=60)
    expected, theirs = loss_and_gradients(model, batch_of(kind))
    assert_close(sum(loss for loss, _ in results) / ranks, expected)
    assert_gradients_match(results[0][1], theirs)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["plain", "left"])
def test_generation_and_evaluation_keep_their_logits(tmp_path, kind, cache):
    model, batch = make_model(tmp_path).eval(), batch_of(kind)
    ours = hf.accelerate(copy.deepcopy(model))
    assert ours(**batch).logits.shape == (3, 23, VOCABULARY)
    del batch["labels"]
    how = {"max_new_tokens": 8, "cache_implementation": cache, "pad_token_id": 0}
    assert ours.generate(**batch, **how).equal(model.generate(**batch, **how))


@pytest.mark.parametrize("kind", ["plain", "right"])
def test_an_encoder_takes_our_attention(tmp_path, kind):
    model = make_bert(tmp_path)
    ours = type(model).from_pretrained(tmp_path, attn_implementation="lambent")
    assert_close(ours(**batch_of(kind)).loss.item(), model(**batch_of(kind)).loss.item())


def test_what_cannot_be_fused_is_refused(tmp_path):
    for name, message in [("gemma2", "final_logit_softcapping"), ("t5", "causal language model")]:
        with pytest.raises(lambent.Error, match=message):
            hf.fuse_head(build(name)[0])
    model = hf.accelerate(make_model(tmp_path))
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 2)
    with pytest.raises(lambent.Error, match="changes its logits"):
        model(**batch_of("plain"))
    dynamic = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}
    with pytest.raises(lambent.Error, match="cannot be split"):
        hf.split_batch(
            hf.accelerate(make_model(tmp_path, rope_parameters=dynamic)), batch_of("plain")
        )
    with pytest.raises(lambent.Error, match="needs attn_implementation"):
        hf.split_batch(make_model(tmp_path), batch_of("plain"))


def test_lamb_in_the_trainer_matches_and_resumes(tmp_path):
    start = make_model(tmp_path / "in")
    rows = [{"input_ids": x, "labels": x} for x in batch_of("plain")["input_ids"].repeat(4, 1)]

    def trained(kind, prepare, resume=None):
        model = prepare(copy.deepcopy(start))
        recipe = {"learning_rate": 0.01, "weight_decay": 0.1, "max_steps": 6, "save_steps": 3}
        sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
        arguments = transformers.TrainingArguments(
            tmp_path / kind.__name__, **recipe, **sizes, use_cpu=True
        )
        optimizers = hf.optimizer_for_trainer(kind, model, arguments)
        transformers.Trainer(model, arguments, train_dataset=rows, optimizers=optimizers).train(
            resume
        )
        return weights(model)

    expected = trained(as_optimizer(Lamb, adapt=True), lambda model: model)
    for resume in (None, str(tmp_path / "LAMB/checkpoint-3")):
        assert_weights_match(trained(LAMB, hf.accelerate, resume), expected, weights(start))
