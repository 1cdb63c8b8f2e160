"""BERT and ViT against transformers, in one process and under each kind of layout."""

import functools
from pydoc_data.topics import topics

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from matching import assert_close, assert_gradients_match
from on_ranks import assert_same_run, record
from PIL import Image
from safetensors.torch import load_file
from tiny_encoders import (
    CLS,
    MASK,
    SEP,
    WORDS,
    gradients_by_stored_name,
    make_bert,
    make_vit,
    masked,
    sentences,
    write_images,
    write_records,
)
from tiny_models import step, trainer

import lambent

Classifier = transformers.BertForSequenceClassification


def assert_first_step_matches(folder, model, inputs, /, **options):
    run = trainer(**{"model": folder / "in", "out": folder / "out"} | options)
    loss = model(**inputs).loss
    line = step(run)
    assert_close(line["loss"], loss.item())
    assert_gradients_match(run.gradients(), gradients_by_stored_name(model, loss))
    return line


def tokenise(folder, *texts, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return dict(tokenizer(*texts, padding=True, return_tensors="pt", **settings))


def masked_rows(folder, texts, **how):
    inputs = tokenise(folder / "in", texts)
    np.save(folder / "ids.npy", inputs["input_ids"])
    ids, labels = masked(inputs["input_ids"], range(5), MASK, len(WORDS), **how)
    return inputs | {"input_ids": ids, "labels": labels}


def test_masked_prediction_matches_and_does_no_work_on_padding(tmp_path, form):
    model = make_bert(tmp_path / "in")
    inputs = masked_rows(tmp_path, sentences(9, 70))
    line = assert_first_step_matches(tmp_path, model, inputs, data=tmp_path / "ids.npy", batch=9)
    assert line["tokens"] == inputs["attention_mask"].sum()


def test_each_epoch_has_fresh_masks_and_evaluation_has_fixed_ones(tmp_path):
    model = make_bert(tmp_path / "in")
    texts = sentences(6, 70)
    paths = [("masks", 0), ("masks", 1), ("masks", 2), ("held out",)]
    *epochs, held_out = (model(**masked_rows(tmp_path, texts, path=p)).loss.item() for p in paths)
    files = {"model": tmp_path / "in", "data": tmp_path / "ids.npy", "precision": "fp32"}
    run = trainer(**files, out=tmp_path / "out", batch=6, lr=0)
    assert len({round(loss, 3) for loss in epochs}) == 3
    for loss in epochs:
        assert_close(step(run)["loss"], loss)
    assert_close(lambent.evaluate(**files)["loss"], held_out)


def test_pieces_of_a_stream_are_enclosed_as_sentences_are(tmp_path):
    model = make_bert(tmp_path / "in")
    words = np.random.default_rng(0).integers(5, len(WORDS), size=(4, 30))
    np.save(tmp_path / "ids.npy", words.flatten())
    rows = torch.from_numpy(np.c_[np.full(4, CLS), words, np.full(4, SEP)])
    ids, labels = masked(rows, range(5), MASK, len(WORDS), rate=0.4)
    options = {"data": tmp_path / "ids.npy", "batch": 4, "context": 32, "mask_rate": 0.4}
    assert_first_step_matches(tmp_path, model, {"input_ids": ids, "labels": labels}, **options)


@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("context", [80, 23])
def test_classification_matches_with_pairs_and_truncation(tmp_path, form, pairs, context):
    model = make_bert(tmp_path / "in", Classifier, num_labels=3)
    texts = [sentences(20, seed=seed) for seed in range(1 + pairs)]
    labels = torch.arange(20) % 3
    rows = zip(texts[0], texts[-1], labels.tolist(), strict=True)
    data = write_records(
        tmp_path / "d.jsonl", [{"text": a, "b": b, "label": c} for a, b, c in rows]
    )
    inputs = tokenise(tmp_path / "in", *texts, truncation=True, max_length=context)
    options = {"data": data, "batch": 20, "context": context, "pair_field": "b" if pairs else ""}
    assert_first_step_matches(tmp_path, model, inputs | {"labels": labels}, **options)


def processed(processor, paths):
    return processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values


@pytest.mark.parametrize(
    "settings", [{}, {"qkv_bias": False, "image_size": [14, 21], "patch_size": [4, 7]}]
)
def test_vit_matches(tmp_path, form, settings):
    model = make_vit(tmp_path / "in", num_labels=3, **settings)
    height, width = settings.get("image_size", (20, 20))
    processor = transformers.ViTImageProcessorPil(
        size={"height": height, "width": width},
        image_mean=[0.4, 0.5, 0.6],
        image_std=[0.2, 0.3, 0.4],
    )
    processor.save_pretrained(tmp_path / "in")
    pixels = processed(processor, write_images(tmp_path / "data", "abc", 2))
    inputs = {"pixel_values": pixels, "labels": torch.arange(6) // 2}
    assert_first_step_matches(tmp_path, model, inputs, data=tmp_path / "data", batch=6)


def test_published_bert_matches(tmp_path):
    name = "google-bert/bert-base-uncased"
    model = transformers.BertForMaskedLM.from_pretrained(name, dtype=torch.float64).eval()
    inputs = tokenise(name, topics["for"].split("\n\n")[:4], truncation=True, max_length=64)
    np.save(tmp_path / "ids.npy", inputs["input_ids"])
    ids, labels = masked(inputs["input_ids"], {0, 100, 101, 102, 103}, 103, 30522)
    run = trainer(model=name, data=tmp_path / "ids.npy", out=tmp_path, batch=4, dropout=0)
    loss = model(**inputs | {"input_ids": ids, "labels": labels}).loss
    loss.backward()
    assert_close(step(run)["loss"], loss.item())
    assert_gradients_match(run.gradients(), {n: p.grad for n, p in model.named_parameters()})


def test_published_vit_matches(tmp_path):
    name = "google/vit-base-patch16-224"
    model = transformers.ViTForImageClassification.from_pretrained(name, dtype=torch.float64)
    paths = [tmp_path / "data" / label / "1.png" for label in ("espresso", "tabby")]
    for path, picture in zip(paths, (skimage.data.coffee(), skimage.data.chelsea()), strict=True):
        path.parent.mkdir(parents=True)
        Image.fromarray(picture).save(path)
    pixels = processed(transformers.ViTImageProcessorPil.from_pretrained(name), paths)
    inputs = {"pixel_values": pixels.double(), "labels": torch.tensor([967, 281])}
    options = {"model": name, "data": tmp_path / "data", "batch": 2}
    assert_first_step_matches(tmp_path, model, inputs, **options)


@pytest.fixture(scope="module")
def run_task(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    make_bert(folder / "masked")
    make_bert(folder / "pairs", Classifier)  # two classes, so some columns hold none
    make_vit(folder / "images", num_labels=3)
    records = [{"text": t, "b": "w1 w2", "label": i % 2} for i, t in enumerate(sentences(23))]
    texts = write_records(folder / "texts.jsonl", records)
    write_images(folder / "data", "abc", 4)
    tasks = {
        "masked": {"data": texts, "task": "language", "context": 33},
        "pairs": {"data": texts, "pair_field": "b"},
        "images": {"data": folder / "data", "augment": True},
    }

    @functools.cache
    def run(task, **layout):
        recipe = {"batch": 5, "micro_batch": 2, "lr": 0.003, "dropout": 0.1, "clip": 0.5}
        return record(model=folder / task, **recipe | tasks[task] | layout)

    return run


@pytest.mark.parametrize("task", ["masked", "pairs", "images"])
@pytest.mark.parametrize(
    "layout",
    [
        {"sequence": 3, "sequence_mode": "ring"},
        {"sequence": 2, "sequence_mode": "ulysses"},
        {"tensor": "2x2"},
        {"pipeline": 3, "tensor": 2},
        {"tensor": "2x3", "sequence": 2, "zero": 3, "recompute": True},
        *({"ranks": 3, "zero": zero, "micro_batch": 1} for zero in range(4)),
    ],
    ids=str,
)
def test_any_layout_gives_the_one_process_result(run_task, task, layout):
    assert_same_run(run_task(task, **layout), run_task(task))


@pytest.mark.parametrize(
    "kind", [transformers.BertModel, transformers.BertForPreTraining, transformers.BertForMaskedLM]
)
def test_any_bert_becomes_a_classifier_that_transformers_opens(tmp_path, kind):
    body = make_bert(tmp_path / "in", kind).base_model
    records = [
        {"text": f"w{i % 2} {t}", "label": ["no", "yes"][i % 2]}
        for i, t in enumerate(sentences(64, 4))
    ]
    given = {"data": write_records(tmp_path / "d.jsonl", records), "precision": "fp32"}
    start = trainer(model=tmp_path / "in", out=tmp_path / "start", **given).weights()
    assert all(start[f"bert.{name}"].equal(x) for name, x in body.named_parameters())

    run = lambent.train(model=tmp_path / "in", out=tmp_path / "out", steps=80, lr=0.02, **given)
    model, report = Classifier.from_pretrained(run.model, output_loading_info=True)
    assert not any(report.values())
    assert model.config.id2label == {0: "no", 1: "yes"}
    inputs = tokenise(run.model, [record["text"] for record in records])
    score = lambent.evaluate(model=run.model, **given)
    assert score["loss"] == pytest.approx(
        model(**inputs, labels=torch.arange(64) % 2).loss.item(), 1e-3
    )
    assert score["accuracy"] > 0.9


def test_a_vit_learns_new_classes_and_transformers_names_them(tmp_path):
    make_vit(tmp_path / "in", id2label={0: "cat", 1: "dog"})
    paths = write_images(tmp_path / "data", ["blé", "red", "sky"], 8)
    given = {"model": tmp_path / "in", "data": tmp_path / "data", "out": tmp_path / "out"}
    with pytest.raises(
        lambent.Error, match=r"blé/000.png: the label .* is not one of .*--new-head"
    ):
        lambent.train(**given)
    run = lambent.train(**given, new_head=True, steps=40, lr=0.02, augment=True)
    classify = transformers.pipeline("image-classification", str(run.model))
    assert [classify(str(path))[0]["label"] for path in paths[::8]] == ["blé", "red", "sky"]
    assert (
        lambent.train(**given, new_head=True, steps=40, lr=0.02, augment=True, resume=True) == run
    )


def test_pre_training_for_a_new_language(tmp_path):
    text = tmp_path / "amharic.txt"
    text.write_text("ሰላም ለዓለም እንዴት ነህ ዛሬ ቀኑ ጥሩ ነው\n" * 400)
    make_bert(tmp_path / "in")
    given = {"model": tmp_path / "in", "data": text, "out": tmp_path / "out", "context": 16}
    with pytest.raises(lambent.Error, match=r"100% of the tokens in .*amharic.txt are unknown"):
        lambent.train(**given)
    with pytest.raises(lambent.Error, match="--from-scratch"):
        lambent.train(**given, tokenizer="new")
    run = lambent.train(**given, tokenizer="new", from_scratch=True, steps=100, lr=0.01)
    fill = transformers.pipeline("fill-mask", str(run.model))
    assert fill.model.config.vocab_size == len(fill.tokenizer) != len(WORDS)
    assert fill.tokenizer("ሰላም").input_ids[0] == fill.tokenizer.cls_token_id
    assert run.eval_loss < 0.7 * run.metrics[0]["eval_loss"]
    assert len(fill("ሰላም [MASK]")) == 5


@pytest.mark.parametrize(
    ("model", "name"),
    [("bert-mini", "google-bert/bert-base-uncased"), ("tiny", "openai-community/gpt2")],
)
def test_a_named_tokenizer_sets_the_vocabulary_and_is_saved(tmp_path, model, name):
    (tmp_path / "a.txt").write_text(topics["for"])
    run = lambent.train(
        model=model,
        data=tmp_path / "a.txt",
        out=tmp_path / "out",
        tokenizer=name,
        steps=1,
        context=16,
    )
    ours, theirs = (transformers.AutoTokenizer.from_pretrained(x) for x in (run.model, name))
    config = transformers.AutoConfig.from_pretrained(run.model)
    assert ours(topics["if"]) == theirs(topics["if"])
    assert (config.vocab_size, config.eos_token_id) == (len(theirs), theirs.eos_token_id)
    assert max(len(x) for x in load_file(run.model / "model.safetensors").values()) == len(theirs)


def test_what_an_encoder_cannot_do_is_refused(tmp_path):
    make_bert(tmp_path / "body", transformers.BertModel)
    make_bert(tmp_path / "in")
    (tmp_path / "a.txt").write_text(sentences(1)[0])
    given = {"model": tmp_path / "in", "data": tmp_path / "a.txt", "out": tmp_path / "out"}
    for options, message in [
        ({"task": "classify"}, "a.txt has no labels"),
        ({"tokenizer": "openai-community/gpt2"}, "weights are not for .* add --from-scratch"),
        ({"tokenizer": "openai-community/gpt2", "from_scratch": True}, "no mask token"),
        ({"model": "tiny", "task": "classify"}, "is for BERT and ViT"),
        ({"augment": True}, "for models of images"),
    ]:
        with pytest.raises(lambent.Error, match=message):
            lambent.train(**given | options)
    with pytest.raises(lambent.Error, match="does not continue text"):
        lambent.sample(model=tmp_path / "in", prompt="w1")
    with pytest.raises(lambent.Error, match="no head for this task"):
        lambent.evaluate(model=tmp_path / "body", data=tmp_path / "a.txt")
    assert not (tmp_path / "out").exists()
