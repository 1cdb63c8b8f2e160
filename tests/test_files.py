"""The binary files that we read ourselves: .npy token ids and weights."""

import gzip
import json
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matching import assert_close
from tiny_models import VOCABULARY, make_ids, make_model

import lambent


@pytest.fixture
def job(tmp_path):
    model = make_model(tmp_path / "in", save={"max_shard_size": "1GB"})
    return model, make_ids(tmp_path / "ids.npy", 3, 20)


def loss(folder, data="ids.npy", **options):
    return lambent.evaluate(model=folder / "in", data=folder / data, precision="fp32", **options)[
        "loss"
    ]


@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">i2", "<i4", ">u4", ">i8", "<u8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_ids_of_any_integer_type_and_order(tmp_path, job, dtype, order):
    model, ids = job
    np.save(tmp_path / "ids.npy", ids.numpy().astype(dtype, order=order))
    assert_close(loss(tmp_path), model(input_ids=ids, labels=ids).loss.item())


def test_compressed_ids(tmp_path, job):
    (tmp_path / "ids.npy.gz").write_bytes(gzip.compress((tmp_path / "ids.npy").read_bytes()))
    assert loss(tmp_path, "ids.npy.gz") == loss(tmp_path)


def test_a_stream_is_cut_into_sequences_and_documents(tmp_path, job):
    model, ids = job
    stream = ids.flatten()
    np.save(tmp_path / "ids.npy", stream.numpy())
    np.save(tmp_path / "ids.ends.npy", [7, 8, 25, 41, 60])
    parts = [part[None] for part in stream.tensor_split([7, 8, 25, 41, 50]) if len(part) > 1]
    total = sum(
        model(input_ids=part, labels=part).loss.item() * (part.numel() - 1) for part in parts
    )
    assert_close(loss(tmp_path, context=25), total / sum(part.numel() - 1 for part in parts))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 5)), 'values of type "<f8"; token ids, .* must be integers'),
        (np.array(["a", "b"]), "token ids, .* must be integers"),
        (np.array([{}, {}]), "token ids, .* must be integers"),
        (np.ones((2, 3, 4), int), "has 3 dimensions"),
        (np.ones((0, 5), int), "nothing to predict"),
        (
            np.array([[1, 2], [3, VOCABULARY]]),
            f"token id {VOCABULARY} at row 1, position 1 is outside",
        ),
        (np.array([1, 2, -100]), "token id -100 at position 2 is outside"),
        (np.ones((1, 161), int), "rows of 161 tokens, past the model's limit of 160"),
    ],
)
def test_bad_ids_are_refused(tmp_path, job, array, message):
    np.save(tmp_path / "ids.npy", array)
    with pytest.raises(lambent.Error, match=message):
        loss(tmp_path)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("ids.npy", lambda _: b"", "ids.npy is empty"),
        ("ids.npy", lambda _: b"1 2 3 4 5 6 7 8", "ids.npy is not a .npy file"),
        ("ids.npy", lambda b: b[:-9], "ids.npy is truncated: it has 58 of its 60"),
        ("in/config.json", lambda b: b[:-9], "config.json is not valid JSON"),
        ("in/model.safetensors", lambda b: b[:-9], "model.safetensors.* the file is truncated"),
        ("in/model.safetensors", lambda b: b[:99], "truncated inside its header"),
        (
            "in/model.safetensors",
            lambda b: struct.pack("<Q", 1 << 60) + b[8:],
            "claims a header of .* the limit is 100 MiB",
        ),
        (
            "in/model.safetensors",
            lambda _: b"version https://git-lfs.github.com/spec/v1\n",
            "git lfs pull",
        ),
    ],
)
def test_damaged_files_are_refused(tmp_path, job, name, damage, message):
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(lambent.Error, match=message):
        loss(tmp_path)


@pytest.mark.parametrize("name", ["ids.npy", "in/config.json", "in/model.safetensors"])
def test_any_damage_to_a_header_gives_a_result_or_one_line(tmp_path, job, name):
    intact = (tmp_path / name).read_bytes()
    reach = 128 if name == "ids.npy" else min(len(intact), 2000)

    @settings(max_examples=150)
    @given(
        st.dictionaries(
            st.integers(0, reach - 1),
            st.sampled_from(b'0199-,"[]{}e.\0\xff'),
            min_size=1,
            max_size=3,
        )
    )
    def check(changes):
        (tmp_path / name).write_bytes(
            bytes(changes.get(i, b) for i, b in enumerate(intact[:reach])) + intact[reach:]
        )
        try:
            outcome = str(loss(tmp_path))
        except lambent.Error as error:
            outcome = str(error)
        assert "\n" not in outcome

    check()


@pytest.mark.parametrize(
    "target", ["../outside.safetensors", "sub/../../outside.safetensors", "ABSOLUTE"]
)
def test_an_index_cannot_name_a_file_outside_its_folder(tmp_path, job, target):
    outside = (tmp_path / "in/model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"lm_head.weight": target.replace("ABSOLUTE", str(outside))}}
    (tmp_path / "in/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(lambent.Error, match="outside its folder"):
        loss(tmp_path)


def test_code_in_pickled_weights_is_not_run(tmp_path, job):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "in/model.safetensors").unlink()
    (tmp_path / "in/pytorch_model.bin").write_bytes(pickle.dumps({"weight": Touches()}, protocol=2))
    with pytest.raises(lambent.Error, match="no code in it is run"):
        loss(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_unknown_weights_do_not_pass_for_none(tmp_path, job):
    (tmp_path / "in/model.safetensors").rename(tmp_path / "in/weights.gguf")
    with pytest.raises(lambent.Error, match=r"has weights\.gguf but neither"):
        lambent.train(model=tmp_path / "in", data=tmp_path / "ids.npy", out=tmp_path / "out")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_weights_after_an_unpadded_header_open_on_any_ranks(tmp_path, family):
    model = make_model(tmp_path / "in", family)
    ids = make_ids(tmp_path / "ids.npy", 3, 20)
    whole = (file := tmp_path / "in/model.safetensors").read_bytes()
    (length,) = struct.unpack("<Q", whole[:8])
    file.write_bytes(
        struct.pack("<Q", length + 1) + whole[8 : 8 + length] + b" " + whole[8 + length :]
    )
    for layout in ({}, {"tensor": "3x2"}):
        assert_close(loss(tmp_path, **layout), model(input_ids=ids, labels=ids).loss.item())
