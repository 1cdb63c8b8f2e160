"""Images and labels as users have them."""

import gzip
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import transformers
from PIL import Image
from tiny_encoders import make_bert, make_vit, write_images, write_records
from tiny_models import job

import lambent


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    make_vit(folder, id2label={0: "Dog, hound", 1: "cat"})
    return folder


def pixels(vit, *data):
    return np.load(lambent.prepare(model=vit, data=data)[0])


def test_grey_palette_transparent_and_rotated_images_are_ordinary(vit, tmp_path):
    grey = np.random.default_rng(0).integers(255, size=(20, 20), dtype=np.uint8)
    grey[:5] = 255
    plain = Image.fromarray(grey)
    clear = np.dstack([np.where(grey == 255, 0, grey)] * 3 + [255 * (grey < 255)]).astype(np.uint8)
    turned = Image.Exif()
    turned[0x0112] = 6
    folder = tmp_path / "cat"
    folder.mkdir()
    plain.save(folder / "grey.png")
    plain.convert("RGB").save(folder / "plain.BMP")
    plain.convert("P").save(folder / "palette.gif")
    plain.convert("P").save(folder / "clear palette.png", transparency=255)
    plain.convert("CMYK").save(folder / "print.tiff")
    Image.fromarray(grey.astype(np.uint16) * 257).save(folder / "deep.png")
    Image.fromarray(clear).save(folder / "clear.png")
    Image.fromarray(clear).convert("LA").save(folder / "clear grey.png")
    plain.rotate(90).save(folder / "turned.png", exif=turned)
    for note in ("Thumbs.db", "../labels.csv", "../README.md", ".DS_Store"):
        (folder / note).write_text("not an image")
    found = pixels(vit, tmp_path)
    assert len(found) == 9
    assert (found == grey[..., None]).all()


def write_table(path, paths, labels, names=None):
    table = pyarrow.table({"image": [{"bytes": p.read_bytes()} for p in paths], "label": labels})
    notes = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(notes if names else {}), path)
    return path


def test_folders_parquet_and_arrays_give_one_score(vit, tmp_path):
    paths = write_images(tmp_path / "data", ["cat", "hound"], 3)
    np.save(tmp_path / "a.npy", pixels(vit, tmp_path / "data"))
    np.save(tmp_path / "a.labels.npy", [1, 1, 1, 0, 0, 0])
    forms = [
        tmp_path / "a.npy",
        write_table(tmp_path / "numbers.parquet", paths, [1, 1, 1, 0, 0, 0]),
        write_table(tmp_path / "names.parquet", paths, ["Cat"] * 3 + ["dog"] * 3),
        write_table(tmp_path / "noted.parquet", paths, [0, 0, 0, 1, 1, 1], ["cat", "dog"]),
    ]
    score = lambent.evaluate(model=vit, data=tmp_path / "data")
    assert [lambent.evaluate(model=vit, data=form) for form in forms] == [score] * 4


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("cat/cut.png", lambda b: b[: len(b) // 2], "cat/cut.png is a broken image"),
        ("cat/empty.jpg", lambda b: b"", "cat/empty.jpg is not an image"),
        ("loose.png", bytes, "loose.png has no label"),
        ("bird/1.png", bytes, 'bird/1.png: the label "bird" is not one of the model\'s 2 classes'),
        ("seg_train/cat/1.png", bytes, "holds splits, not classes"),
    ],
)
def test_a_bad_image_is_named(vit, tmp_path, name, damage, message):
    good = write_images(tmp_path / "data", ["cat", "dog"], 1)[0]
    (tmp_path / "data" / name).parent.mkdir(exist_ok=True, parents=True)
    (tmp_path / "data" / name).write_bytes(damage(good.read_bytes()))
    with pytest.raises(lambent.Error, match=message):
        job(model=vit, data=tmp_path / "data", out=tmp_path / "out")


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_pixels_of_unknown_range_are_not_taken_for_black(vit, tmp_path, dtype):
    write_images(tmp_path / "data", ["cat", "dog"], 1)
    Image.fromarray(np.ones((9, 9), dtype)).save(tmp_path / "data/cat/scan.tif")
    with pytest.raises(lambent.Error, match=r"scan\.tif has .* whose range is not known"):
        job(model=vit, data=tmp_path / "data", out=tmp_path / "out")


def test_a_bad_row_of_parquet_is_named(vit, tmp_path):
    paths = write_images(tmp_path / "data", ["cat"], 2)
    for labels, names, message in [
        ([0, None], None, "row 2: the label is missing"),
        ([0, -1], ["cat", "dog"], "row 2: the label is missing"),
        ([0, 2], None, 'row 2: the label "2" is not one of'),
    ]:
        with pytest.raises(lambent.Error, match=f"t.parquet, {message}"):
            lambent.evaluate(
                model=vit, data=write_table(tmp_path / "t.parquet", paths, labels, names)
            )


def labelled(path, labels):
    return write_records(
        path, [{"text": "w1"} | ({} if x is ... else {"label": x}) for x in labels]
    )


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["b", "a", " b"], ["a", "b"]),
        ([10, 2, 1.0, "2"], ["1", "2", "10"]),
        (["a", "A"], ["A", "a"]),
        ([1, -1], ["-1", "1"]),
        ([True, False], ["false", "true"]),
    ],
)
def test_a_new_head_takes_the_datas_classes(tmp_path, labels, classes):
    make_bert(tmp_path / "in")
    data = labelled(tmp_path / "d.jsonl", labels)
    run = lambent.train(model=tmp_path / "in", data=data, out=tmp_path / "out", steps=1)
    assert list(transformers.AutoConfig.from_pretrained(run.model).id2label.values()) == classes
    assert lambent.evaluate(model=run.model, data=data)["tokens"] == len(labels)


@pytest.mark.parametrize(
    ("training", "held_out", "message"),
    [
        ([..., 0, 1], [0], "d.jsonl, line 1: there is no field 'label'"),
        ([0, 1, None], [0], "d.jsonl, line 3: the label is missing"),
        ([0, 0.5], [0], "d.jsonl, line 2: the label must be a class's name or number"),
        ([1, 2], [1, 0], 'e.jsonl, line 2: the label "0" is not one of'),
        (["good", "bad", "GOOD"], ["bad"], 'line 3: the label "GOOD" is nearly "good" of .*line 1'),
        (["good", "bad", "bad."], ["bad"], 'line 3: the label "bad." is nearly "bad"'),
        (["été", "hiver", "ÉTÉ"], ["été"], "line 3: the label .* is nearly .*line 1"),
        (["ok", "no", "\uff4f\uff4b"], ["no"], 'line 3: the label .* is nearly "ok"'),
        ([0, 1, "\uff11"], [0], 'line 3: the label .* is nearly "1"'),
        (["a", "a"], ["a"], "needs two classes or more"),
    ],
)
def test_a_bad_label_is_named(tmp_path, training, held_out, message):
    make_bert(tmp_path / "in")
    data, more = labelled(tmp_path / "d.jsonl", training), labelled(tmp_path / "e.jsonl", held_out)
    with pytest.raises(lambent.Error, match=message):
        job(model=tmp_path / "in", data=data, eval_data=more, out=tmp_path / "out")


def test_long_examples_are_counted(tmp_path):
    make_bert(tmp_path / "in")
    data = write_records(
        tmp_path / "d.jsonl", [{"text": "w1 " * n, "label": n % 2} for n in range(12)]
    )
    remarks = job(model=tmp_path / "in", data=data, out=tmp_path / "out", context=10).remarks
    assert "3 examples are longer than --context 10, and will be cut to it" in remarks


def test_sidecars_follow_a_compressed_array_and_are_never_data(vit, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((3, 20, 20, 3), np.uint8))
    np.save(tmp_path / "a.labels.npy", [1, 0, 1])
    score = lambent.evaluate(model=vit, data=sorted(tmp_path.glob("*.npy")))
    for path in list(tmp_path.iterdir()):
        path.with_suffix(".npy.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert lambent.evaluate(model=vit, data=tmp_path) == score


def test_a_few_numbers_do_not_pass_for_a_models_named_classes(tmp_path):
    make_vit(tmp_path / "in", id2label=dict(enumerate("abcde")))
    write_images(tmp_path / "data", "01", 1)
    with pytest.raises(lambent.Error, match=r"labels are 2 numbers, .* add --new-head"):
        job(model=tmp_path / "in", data=tmp_path / "data", out=tmp_path / "out")
