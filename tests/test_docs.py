"""The manual's commands and snippets run, on small models that stand under the published names."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from lambent.info import info
from this_machine import free_port
from tiny_encoders import make_bert, make_vit, sentences, write_images, write_records
from tiny_models import make_ids, make_model
from tiny_pipelines import make_pipeline

import lambent
from lambent import cli, distributed

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
GPT2 = "openai-community/gpt2"
CLIP = "--steps 4 --frames 5 --height 32 --width 32"
# Later flags win, so these make each job short.
SHORT = {"train": "--steps 2", "sample": "--tokens 5", "calibrate": f"{CLIP} --trials 2"}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def each_block(language, containing=""):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks(page, language), 1)
        if re.search(containing, block)
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    text = "\n".join(topics.values())[:60000]
    for name in ("book.txt", "other.txt", "corpus.txt"):
        (folder / name).write_text(text)
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2).train_new_from_iterator(
        [text], 400
    )
    tokenizer.save_pretrained(folder / GPT2)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 512, "num_hidden_layers": 4}
    make_model(folder / GPT2, "gpt2", **sizes)
    make_bert(folder / "google-bert/bert-base-uncased")
    make_vit(folder / "google/vit-base-patch16-224")
    make_pipeline("wan", text=True).save_pretrained(folder / "Wan-AI/Wan2.1-T2V-1.3B-Diffusers")
    reviews = [{"text": text, "label": i % 2} for i, text in enumerate(sentences(40))]
    write_records(folder / "reviews.jsonl", reviews)
    write_images(folder / "photos", "ab", 20)
    (folder / "run.toml").write_text(blocks(ROOT / "docs/training.md", "toml")[0])
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture(autouse=True)
def beside_the_files(files, tmp_path, monkeypatch):
    for path in files.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCRATCH", ".")


@pytest.mark.parametrize("block", each_block("sh", r"\blambent (?!demo)[a-z]+ "))
def test_commands(block, capfd):
    """Those that a launcher would start run as local ranks."""
    for job, rest in re.findall(r"\blambent ([a-z]+) (.*)", block):
        short = CLIP if job == "video" and "--model" in rest else SHORT.get(job, "")
        if job == "train":
            shutil.rmtree("run", ignore_errors=True)
        cli.main([job, *shlex.split(os.path.expandvars(rest), comments=True), *short.split()])
        assert any(capfd.readouterr())


def names_taken_for_granted(block):
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT2).train()
    ids = make_ids("ids.npy", 2, 16)
    batch = {"input_ids": ids, "labels": ids}
    names = {"lambent": lambent, "torch": torch, "transformers": transformers, "model": model}
    names |= dict.fromkeys("qkv", torch.randn(1, 2, 16, 8)) | {"x": torch.randn(3, 1024)}
    names |= {"batch": batch, "loader": [batch], "rank": 0, "rows": 1, "columns": 1}
    names |= {"function": torch.distributed.get_rank, "group": None}
    if "pipe" in block:
        names["pipe"] = make_pipeline("latte", text=True)
    if "Trainer" in block:
        names["arguments"] = transformers.TrainingArguments("out", max_steps=1, use_cpu=True)
        names["dataset"] = [{"input_ids": row, "labels": row} for row in ids]
    if "optimizer.save" in block:
        _, names["optimizer"] = lambent.boost(model, lambent.optim.LAMB(model.parameters()))
        names["scheduler"] = torch.optim.lr_scheduler.LinearLR(names["optimizer"])
    return names


@pytest.mark.parametrize("block", each_block("python"))
def test_python(block, monkeypatch):
    """Each in a process of its own, as torchrun's only rank."""
    place = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_PORT": str(free_port())}
    for name, value in (place | {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, value)

    def run(_):
        exec(block, names_taken_for_granted(block))
        return "ran"

    assert distributed.fork(run, 1, timeout=300) == ["ran"]


def test_cpp():
    (cmake,), (program,) = (blocks(ROOT / "docs/cpp.md", language) for language in ("cmake", "cpp"))
    start = "cmake_minimum_required(VERSION 3.25)\nproject(App CXX)\nadd_executable(app app.cpp)\n"
    Path("CMakeLists.txt").write_text(start + cmake)
    Path("app.cpp").write_text(program)
    make_model("folder")
    configure = ["cmake", "-B", "build", f"-DLambent_DIR={info(cmake_dir=True)}"]
    for command in (configure, ["cmake", "--build", "build"], ["build/app"]):
        subprocess.check_call(command)
    assert Path("run/model/model.safetensors").exists()


def test_the_python_page_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in lambent.__all__ if f"lambent.{name}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
