"""From users' files to token ids: every form gives what the tokenizer gives for the clean text."""

import bz2
import gzip
import json
import lzma
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from lambent.data import corpus, tokenizer
from lambent.data.sources import zstd

import lambent
from lambent import cache, hub

GPT2 = "openai-community/gpt2"
TEXTS = [
    "The first document.\nIt has two lines.\n",
    "Zwölf Boxkämpfer, 日本語 🙂\n",
    topics["for"].strip() + "\n",
]


@pytest.fixture(scope="module")
def gpt2():
    return hub.locate(GPT2, weights=False)


@pytest.fixture(scope="module")
def encode(gpt2):
    reference = transformers.AutoTokenizer.from_pretrained(gpt2)
    return lambda texts: [[*reference(text).input_ids, reference.eos_token_id] for text in texts]


def documents(model, data, **options):
    (tokens,) = lambent.prepare(model=model, data=data, **options)
    parts = np.split(np.load(tokens), np.load(tokens.with_suffix(".ends.npy")))
    assert len(parts[-1]) == 0
    return [part.tolist() for part in parts[:-1]]


def json_lines(texts, field="text"):
    return "".join(
        json.dumps({"id": 1, field: t}, ensure_ascii=False) + "\n" for t in texts
    ).encode()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.jsonl", bytes),
        ("a.JSON", bytes),
        ("a.jsonl.gz", gzip.compress),
        ("a.jsonl.bz2", bz2.compress),
        ("a.jsonl.xz", lzma.compress),
        ("a.jsonl.zst", zstd.compress),
    ],
)
def test_json_lines_plain_and_compressed(tmp_path, gpt2, encode, name, pack):
    (tmp_path / name).write_bytes(pack(json_lines(TEXTS, "body")))
    assert documents(gpt2, tmp_path / name, text_field="body") == encode(TEXTS)


def test_parquet(tmp_path, gpt2, encode):
    pyarrow.parquet.write_table(
        pyarrow.table({"n": [1, 2, 3, 4], "text": [*TEXTS, " "]}),
        tmp_path / "a.parquet",
        row_group_size=2,
    )
    assert documents(gpt2, tmp_path / "a.parquet") == encode(TEXTS)


def test_a_folder_is_read_in_order_without_hidden_files(tmp_path, gpt2, encode):
    for name, text in zip(
        ["a.txt", "b/c.md", "d", ".git/e", ".f", "g.txt"], [*TEXTS, "no", "no", ""], strict=True
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert documents(gpt2, tmp_path) == encode(TEXTS)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
@pytest.mark.parametrize(
    "save",
    [
        lambda b: b"\xef\xbb\xbf" + b,
        lambda b: b.replace(b"\n", b"\r\n"),
        lambda b: b.rstrip(),
        lambda b: b"\n" + b + b"\n\n",
    ],
    ids=["byte-order mark", "CRLF", "no last newline", "blank lines"],
)
def test_files_as_people_save_them(tmp_path, gpt2, encode, name, save):
    (tmp_path / name).write_bytes(
        save(TEXTS[0].encode() if name == "a.txt" else json_lines(TEXTS[:1]))
    )
    assert documents(gpt2, tmp_path / name) == encode(TEXTS[:1])


def test_a_long_file_is_tokenised_as_a_whole(tmp_path, gpt2, encode):
    text = ("\n".join(topics.values()) * 3).strip("\n") + "\n"
    (tmp_path / "long.txt").write_text(text)
    assert documents(gpt2, tmp_path / "long.txt") == encode([text])


@pytest.fixture(scope="module", params=[GPT2, "HuggingFaceTB/SmolLM2-135M"])
def loaded(request):
    return tokenizer.load(hub.locate(request.param, weights=False))


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(["the", " ", "  ", "\n", "\n\n", "'s", "é", "語", "123", "...", " word"]),
        min_size=300,
        max_size=900,
    ),
    st.integers(1, 500),
)
def test_cutting_a_document_changes_no_token(loaded, words, block):
    text = "".join(words)
    blocks = [text[i : i + block] for i in range(0, len(text), block)]
    pieces = corpus.cut(blocks, loaded, size=200)
    assert [
        t for piece in pieces for t in loaded.encode(piece.text)[piece.repeated :]
    ] == loaded.encode(text)


def test_the_cache_is_keyed_on_content_and_tokenizer(tmp_path, gpt2):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("the same words")
    first = lambent.prepare(model=gpt2, data=tmp_path / "a.txt")
    written = first[0].stat().st_mtime_ns
    assert lambent.prepare(model=gpt2, data=tmp_path / "b.txt") == first
    assert first[0].stat().st_mtime_ns == written
    assert lambent.prepare(model="tiny", data=tmp_path / "a.txt") != first
    (tmp_path / "a.txt").write_text("the sane words")
    assert lambent.prepare(model=gpt2, data=tmp_path / "a.txt") != first


def test_a_cache_entry_is_filled_once_and_appears_whole():
    calls = []

    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    def fill(folder):
        calls.append(folder)
        (folder / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        cache.folder("test", ["key"], fail)
    with ThreadPoolExecutor(4) as threads:
        (folder,) = set(threads.map(lambda _: cache.folder("test", ["key"], fill), range(4)))
    assert len(calls) == 1
    assert [path.name for path in folder.iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.txt", None, "gone.txt: there is no such file"),
        ("a.txt", b"", "a.txt is empty"),
        ("a.jsonl", b"\n \n", "a.jsonl is empty"),
        ("a.txt", "one\ncafé".encode("latin-1"), "a.txt, line 2: this is not UTF-8"),
        ("a.txt", "text".encode("utf-16"), "a.txt, line 1: this is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "a.jsonl, line 2: not valid JSON"),
        ("a.json", b'[{"text": "a"}]', "line 1: each line must be one JSON object"),
        ("a.jsonl", b'{"body": "a"}', r"no field 'text'; name one of \['body'\] with --text-field"),
        ("a.jsonl", b'{"text": null}', "'text' must be a string, not None"),
        ("a.jsonl", b'{"text": "\\ud800"}', "half of a surrogate pair"),
        ("a.jsonl", b"[" * 100000, "line 1: not valid JSON"),
        ("a.txt.gz", gzip.compress(b"words " * 1000)[:-20], "cannot read .*a.txt.gz"),
        ("a.parquet", b"PAR1 and no more", "cannot read .*a.parquet as Parquet"),
        ("a.csv", b"text\nwords", r"\.csv files are not read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_refused_with_its_place(tmp_path, gpt2, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(lambent.Error, match=message):
        lambent.prepare(model=gpt2, data=tmp_path / name)
    assert not list(Path(cache.root()).glob("*/*.partial"))
