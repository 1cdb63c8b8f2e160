"""The planner and the dry run, against runs and against each other."""

import json
import shlex
import tomllib
from pathlib import Path

import pytest
import transformers
from lambent.distributed import fork
from lambent.native import core
from tiny_models import job, make_ids, step

import lambent
from lambent import cli

TRILLION = Path(__file__).parent.parent / "examples/trillion"
SIZES = {"hidden_size": 256, "num_hidden_layers": 6, "num_attention_heads": 8, "vocab_size": 2000}
MODELS = {
    "llama": transformers.LlamaConfig(**SIZES, intermediate_size=700, num_key_value_heads=2),
    "gpt2": transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0),
}
ALONE = {"ranks": 1, "tensor": "1", "sequence": 1, "pipeline": 1, "zero": 1, "recompute": False}
SHAPE = {"batch": 8, "context": 256, "micro_batch": 2, "precision": "bf16"}
LAYOUTS = [
    {},
    {"recompute": True, "precision": "fp32", "optimizer": "lars"},
    *({"ranks": 2, "zero": zero} for zero in range(4)),
    {"ranks": 4, "zero": 3, "recompute": True},
    {"ranks": 4, "sequence": 4},
    {"ranks": 4, "tensor": "1x4"},
    {"ranks": 4, "tensor": "2x2"},
    {"ranks": 2, "pipeline": 2},
    {"ranks": 4, "pipeline": 4, "micro_batch": 1},
    {"ranks": 8, "pipeline": 2, "tensor": "1x2", "sequence": 2, "zero": 2, "recompute": True},
]


def measured(folder, **options):
    planned = job(model=folder, data=folder / "ids.npy", out=folder / "out", **options)

    def on_rank(cluster):
        inherited = core.pooled_bytes()
        run = core.Trainer(planned, cluster)
        line = [step(run), step(run)][1]
        return line | {"peak_bytes": line["peak_bytes"] - inherited}

    return fork(on_rank, planned.ranks, 60)[0]


def assert_agree(predicted, found):
    assert predicted["peak_bytes"] == pytest.approx(found["peak_bytes"], rel=0.1)
    assert predicted["sent_bytes"] == pytest.approx(found["sent_bytes"], rel=0.01)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_plan_and_the_dry_run_agree_with_a_run(tmp_path, model, layout):
    MODELS[model].save_pretrained(tmp_path)
    make_ids(tmp_path / "ids.npy", 8, 256)
    options = ALONE | SHAPE | layout
    (plan,) = lambent.plan(model=tmp_path, memory="8GiB", dry_run=True, **options)
    run = measured(tmp_path, **options)
    assert_agree(plan, run)
    assert_agree(plan["dry_run"], run)


@pytest.mark.parametrize("model", [*MODELS, "bert-mini", "vit-mini"])
def test_a_step_reads_nothing_back_from_the_meta_device(tmp_path, form, model):
    if model in MODELS:
        MODELS[model].save_pretrained(model := tmp_path)
    for layout in ({"tensor": "1x1", "zero": 3}, {"tensor": "1x2", "sequence": 2}):
        (plan,) = lambent.plan(
            model=model, ranks=4, memory="64GiB", pipeline=1, top=1, dry_run=True, **layout
        )
        assert plan["dry_run"]["sent_bytes"] > 0


def test_a_trillion_parameters_are_planned_and_the_dry_run_agrees():
    (plan,) = lambent.plan(
        model=TRILLION, ranks=4096, card="rtx4090", context=2048, top=1, dry_run=True
    )
    state = sum(plan["memory"][kind] for kind in ("weights", "gradients", "optimizer"))
    assert 18e12 / 4096 < state < plan["peak_bytes"] < 24 * 2**30
    assert_agree(plan, plan["dry_run"])


def test_the_listed_command_runs_and_is_what_auto_takes(tmp_path, capsys):
    make_ids(tmp_path / "ids.npy", 16, 20)
    cli.main(shlex.split("plan --model tiny --ranks 4 --context 20 --json"))
    plans = json.loads(capsys.readouterr().out)
    assert [plan["seconds"] for plan in plans] == sorted(plan["seconds"] for plan in plans)
    cli.main(shlex.split("plan --model tiny --ranks 4 --context 20"))
    assert plans[0]["command"] in capsys.readouterr().out

    words = {"DATA": str(tmp_path / "ids.npy"), "OUT": str(tmp_path / "listed")}
    cli.main([words.get(word, word) for word in shlex.split(plans[0]["command"])[1:]])
    options = {"ranks": 4, "layout": "auto", "precision": "bf16", "steps": 1}
    lambent.train(model="tiny", data=words["DATA"], out=tmp_path / "auto", **options)
    chosen = tomllib.loads((tmp_path / "auto/options.toml").read_text())
    assert chosen | plans[0]["options"] == chosen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "24"}, "--memory must be a size with its unit"),
        ({"network": "wifi"}, "--network must be ethernet-N or infiniband-N"),
        ({"memory": "10MiB", "ranks": 1}, "no such layout on 1 ranks fits in 10 MiB; "),
        ({"tensor": "1x3"}, "no such layout .*; use --ranks 4"),
    ],
)
def test_what_cannot_be_planned_is_refused(options, message):
    with pytest.raises(lambent.Error, match=message):
        lambent.plan(**{"model": "tiny", "ranks": 4} | options)
