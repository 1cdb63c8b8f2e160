"""Models by name, from a mock of the Hub that filters files as the real client does."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from huggingface_hub.utils import filter_repo_objects
from lambent.native import core
from matching import assert_close
from tiny_models import make_ids, make_model

import lambent
from lambent import hub


@pytest.fixture
def repo(tmp_path, monkeypatch):
    """The folder that every name stands for."""
    remote, snapshot = tmp_path / "remote", tmp_path / "snapshot"

    def download(_, allow_patterns, **__):
        names = [str(p.relative_to(remote)) for p in remote.rglob("*") if p.is_file()]
        for name in filter_repo_objects(names, allow_patterns=allow_patterns):
            (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(remote / name, snapshot / name)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return remote


def test_the_shards_that_the_index_names_are_fetched_and_nothing_else(tmp_path, repo):
    model = make_model(repo, save={"max_shard_size": "40KB"})
    index = repo / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-0", "part[1]-0"))
    for shard in list(repo.glob("model-0*")):
        shard.rename(repo / shard.name.replace("model-0", "part[1]-0"))
    wanted = {path.name for path in repo.iterdir()}
    for other in ("model.fp16.safetensors", "trainer_state.json", "pytorch_model.bin"):
        (repo / other).write_text("large")
    ids = make_ids(tmp_path / "ids.npy", 2, 20)
    score = lambent.evaluate(model="some/model", data=tmp_path / "ids.npy", precision="fp32")
    assert_close(score["loss"], model(input_ids=ids, labels=ids).loss.item())
    assert {path.name for path in (tmp_path / "snapshot").iterdir()} == wanted


def test_pickled_weights_keep_their_end_tokens(repo):
    model = make_model(repo)
    (repo / "model.safetensors").unlink()
    torch.save(model.state_dict(), repo / "pytorch_model.bin")

    def sample():
        folder = hub.with_safetensors(hub.locate("some/model", weights=True))
        options = json.dumps({"model": str(folder), "tokens": 8, "temperature": 0})
        return core.sample(options, [5, 6], core.Inputs(), lambda _: None)

    first = sample()[0]
    (repo / "generation_config.json").write_text(json.dumps({"eos_token_id": [first]}))
    assert sample() == []


def test_every_chat_template_is_fetched_and_saved_with_the_result(tmp_path, repo):
    make_model(repo)
    words = transformers.BertTokenizer({"[UNK]": 0, "a": 1})
    words.chat_template = {"default": "plain", "tool_use": "with tools"}
    words.save_pretrained(repo)
    make_ids(tmp_path / "ids.npy", 8, 20)
    for out, more in (("own", {}), ("named", {"tokenizer": "some/model"})):
        run = lambent.train(
            model="some/model", data=tmp_path / "ids.npy", out=tmp_path / out, steps=1, **more
        )
        saved = transformers.AutoTokenizer.from_pretrained(run.model)
        assert saved.chat_template == words.chat_template


def test_a_model_without_weights_does_not_pass_for_a_new_one(repo):
    make_model(repo)
    (repo / "model.safetensors").unlink()
    with pytest.raises(lambent.Error, match="has no weights for PyTorch"):
        hub.locate("some/model", weights=True)


@pytest.mark.parametrize(
    ("refusal", "message"),
    [(GatedRepoError, "accept its terms"), (RepositoryNotFoundError, "if it is a private one")],
)
def test_the_hubs_refusals_give_the_way_out(monkeypatch, refusal, message):
    def refuse(*_, **__):
        raise refusal.__new__(refusal, "401 Client Error.")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(lambent.Error, match=message):
        hub.locate("some/model", weights=False)
