"""The `lambent` command, as a user meets it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_models import make_ids, make_model

import lambent
from lambent import cli

ROOT = Path(__file__).parent.parent


def python(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=False, **settings
    )


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model("in", "gpt2")
    make_ids("ids.npy", 8, 20)
    return "train --model in --data ids.npy --out out"


def test_the_demo_trains_offline_and_its_model_evaluates_and_samples(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    demo = python("-m", "lambent", "demo", "--steps", "30", cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    losses = [float(loss) for loss in re.findall(r"held-out loss ([\d.]+)", demo.stderr)]
    assert losses[-1] < losses[0] - 1
    assert re.search(r"step 30/30  loss [\d.]+  [\d,]+ tokens/s  0:00:00 left", demo.stderr)
    assert demo.stdout.startswith("The “for” statement")
    assert "4 ranks: tensor 2x2" in demo.stderr
    assert (tmp_path / "lambent-demo/video.gif").read_bytes().startswith(b"GIF")

    model = str(tmp_path / "lambent-demo/model")
    (tmp_path / "a.txt").write_text("The value of the expression is returned.")
    cli.main(["eval", "--model", model, "--data", str(tmp_path / "a.txt")])
    assert json.loads(capsys.readouterr().out)["loss"] < losses[0]
    samples = [
        lambent.sample(model=model, prompt="The", tokens=20, seed=seed) for seed in (0, 0, 1)
    ]
    assert samples[0] == samples[1] != samples[2]


def test_flags_win_over_the_config(job):
    Path("run.toml").write_text("\ufeffepochs = 3\r\nlr = 0.5\r\nmicro-batch = 1\r\n")
    cli.main([*job.split(), "--config", "run.toml", "--steps", "2"])
    resolved = Path("out/options.toml").read_text().splitlines()
    assert {"steps = 2", "lr = 0.5", "micro_batch = 1"} <= set(resolved)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning-rate 1", "unrecognized arguments: --learning-rate"),
        ("--optimizer adam", "--optimizer must be lamb, lars, adamw or sgd, not 'adam'"),
        ("--batch 0", "--batch must be at least 1, not 0"),
        ("--batch two", "invalid int value: 'two'"),
        ("--lr nan", "--lr cannot be nan"),
        ("--steps 1 --epochs 1", "give one"),
        ("--context 161", "--context 161 is past the model's limit of 160"),
        ("--context 10", "has rows of 20 tokens"),
        ("--model ./gone", "there is no such folder"),
        ("--out ids.npy", "is a file"),
        ("--config gone.toml", "cannot read gone.toml"),
        ("--config typo.toml", "typo.toml: there is no option 'setps'"),
        ("--data typo.toml", "has no tokenizer"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(job, flags, message):
    Path("typo.toml").write_text("setps = 1")
    with pytest.raises(SystemExit, match=f"^error: .*{re.escape(message)}.*$"):
        cli.main(f"{job} {flags}".split())
    assert not Path("out").exists()


def test_an_unknown_keyword_is_refused(job):
    with pytest.raises(lambent.Error, match="there is no option 'learning_rate'"):
        lambent.train(model="in", data="ids.npy", out="out", learning_rate=1)


def test_options_are_checked_without_loading_torch(job):
    result = python("-X", "importtime", "-m", "lambent", *job.split(), "--batch", "0")
    assert result.returncode == 1
    assert not re.search(r"\|\s+torch$", result.stderr, re.MULTILINE)


def test_another_torch_gets_the_rebuild_command():
    result = python("-c", "import torch; torch.__version__ = '2.0.1'; import lambent.optim")
    assert re.search(r"ImportError: Lambent was built for torch .* pip install", result.stderr)


def test_the_reference_page_lists_the_options_as_they_are():
    page = python(ROOT / "tools/options_page.py").stdout
    assert (ROOT / "docs/options.md").read_text() == page, "run `make format`"
