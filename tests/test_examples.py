"""Each example, run as its first lines say."""

import re
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import peft
import transformers
from lambent.info import info
from PIL import Image
from tiny_encoders import write_images
from tiny_models import make_ids, make_model
from tiny_pipelines import make_pipeline

import lambent

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(folder, *command):
    return subprocess.check_output(list(map(str, command)), cwd=folder, text=True)


def assert_learns(output):
    first, *_, last = map(float, re.findall(r"loss ([\d.]+)", output))
    assert last < 0.98 * first


def test_resnet_with_lars_under_torchrun(tmp_path):
    write_images(tmp_path / "images", "abc", 20)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    assert_learns(
        run(tmp_path, *torchrun, "--local-addr=127.0.0.1", EXAMPLES / "resnet_lars.py", "images")
    )
    assert (tmp_path / "resnet-checkpoint/manifest.json").exists()


def test_lora(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M")
    tokenizer.save_pretrained(tmp_path / "in")
    base = make_model(tmp_path / "in", vocab_size=len(tokenizer))
    (tmp_path / "book.txt").write_text(topics["for"][:1000])
    assert_learns(run(tmp_path, sys.executable, EXAMPLES / "lora.py", "in", "book.txt"))
    ids = tokenizer(topics["for"][:300], return_tensors="pt").input_ids
    before = base(ids, labels=ids).loss
    assert peft.PeftModel.from_pretrained(base, tmp_path / "adapter")(ids, labels=ids).loss < before


def test_long_context(tmp_path):
    assert_learns(run(tmp_path, sys.executable, EXAMPLES / "long_context.py", 2050))


def test_video_with_pab(tmp_path):
    make_pipeline("latte", text=True).save_pretrained(tmp_path / "in")
    assert "spatial" in run(tmp_path, sys.executable, EXAMPLES / "video_pab.py", "in", "a fox")
    with Image.open(tmp_path / "clip.gif") as clip:
        assert clip.n_frames > 1


def test_a_cmake_project_trains_on_four_ranks(tmp_path):
    make_model(tmp_path / "in")
    make_ids(tmp_path / "ids.npy", 16, 20)
    run(
        tmp_path,
        "cmake",
        "-S",
        EXAMPLES / "cpp",
        "-B",
        "build",
        f"-DLambent_DIR={info(cmake_dir=True)}",
    )
    run(tmp_path, "cmake", "--build", "build")
    assert '"step":6' in run(tmp_path, "build/train", "in", "ids.npy", "out")
    before, after = (
        lambent.evaluate(model=tmp_path / name, data=tmp_path / "ids.npy")["loss"]
        for name in ("in", "out/model")
    )
    assert after < before
