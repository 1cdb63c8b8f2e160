"""Tuning on conversations: the loss is on the answers, and packed examples stay apart."""

import pyarrow
import pyarrow.parquet
import pytest
import torch
import transformers
from matching import assert_close, assert_gradients_match
from tiny_encoders import write_records
from tiny_models import job, make_model, step, trainer

import lambent

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def chat(*texts):
    return [{"role": ["user", "assistant"][i % 2], "content": t} for i, t in enumerate(texts)]


CHATS = [
    chat("What is 2 + 2?", "It is four."),
    [{"role": "system", "content": "Be brief."}, *chat("Hi", "Hello!", "Café?", "Oui, déjà. ☕")],
    chat("Name a colour.", "Blue", "Thanks"),
]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(INSTRUCT)


@pytest.fixture
def small(tmp_path, tokenizer):
    tokenizer.save_pretrained(tmp_path / "in")
    return make_model(tmp_path / "in", vocab_size=len(tokenizer), hidden_size=16)


def masked_loss(model, tokenizer, chats):
    """Each conversation alone, with its answers found by counting tokens."""

    def ids(messages, **how):
        return tokenizer.apply_chat_template(messages, return_dict=False, **how)

    total = count = 0
    for messages in chats:
        x = torch.tensor([ids(messages)])
        labels = torch.full_like(x, -100)
        for i in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
            answer = slice(
                len(ids(messages[:i], add_generation_prompt=True)), len(ids(messages[: i + 1]))
            )
            labels[0, answer] = x[0, answer]
        total += model(input_ids=x, labels=labels, num_items_in_batch=1).loss
        count += (labels >= 0).sum().item()
    return total / count, count


@pytest.mark.parametrize(("context", "sequences"), [(160, 1), (60, 3)])
def test_packed_conversations_match_transformers(tmp_path, small, tokenizer, context, sequences):
    data = write_records(tmp_path / "d.jsonl", [{"messages": c} for c in CHATS])
    given = {"model": tmp_path / "in", "data": data, "out": tmp_path / "out", "context": context}
    assert job(**given).stages[0].sequences == sequences
    run = trainer(**given, batch=sequences)
    loss = masked_loss(small, tokenizer, CHATS)[0]
    loss.backward()
    assert_close(step(run)["loss"], loss.item())
    assert_gradients_match(run.gradients(), {n: p.grad for n, p in small.named_parameters()})


@pytest.mark.usefixtures("small")
def test_each_form_of_a_conversation_gives_one_score(tmp_path):
    question, answer = CHATS[0]
    pyarrow.parquet.write_table(pyarrow.table({"messages": CHATS[:1]}), tmp_path / "d.parquet")
    forms = [
        {"messages": [question | {"role": "User"}, answer | {"role": " ASSISTANT"}]},
        {"messages": CHATS[0], "text": "ignored"},
        {"prompt": question["content"], "completion": answer["content"]},
        {"prompt": [question], "completion": [answer]},
    ]
    files = [write_records(tmp_path / f"{i}.jsonl", [form]) for i, form in enumerate(forms)]
    scores = [
        lambent.evaluate(model=tmp_path / "in", data=f) for f in [*files, tmp_path / "d.parquet"]
    ]
    assert scores == [scores[0]] * 5


def test_without_a_template_the_completion_follows_the_prompt(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    tokenizer.save_pretrained(tmp_path / "in")
    model = make_model(tmp_path / "in", vocab_size=len(tokenizer), hidden_size=16)
    data = write_records(
        tmp_path / "d.jsonl", [{"prompt": "The sky is", "completion": " deep blue"}]
    )
    ids = tokenizer("The sky is deep blue<|endoftext|>", return_tensors="pt").input_ids
    expected = model(input_ids=ids, labels=ids.masked_fill(torch.arange(6) < 3, -100)).loss
    assert_close(
        lambent.evaluate(model=tmp_path / "in", data=data, precision="fp32")["loss"],
        expected.item(),
    )
    with pytest.raises(lambent.Error, match="line 1: messages need a chat template"):
        lambent.prepare(model=tmp_path / "in", data=write_records(data, [{"messages": CHATS[0]}]))


@pytest.mark.usefixtures("small")
def test_a_long_example_is_counted_and_reported(tmp_path, capsys):
    chats = [*CHATS, chat("Count.", "one two " * 100)]
    data = write_records(tmp_path / "d.jsonl", [{"messages": c} for c in chats])
    lambent.train(model=tmp_path / "in", data=data, out=tmp_path / "out", steps=1)
    assert "1 example is longer than --context 160" in capsys.readouterr().err
    lambent.evaluate(model=tmp_path / "in", data=data)
    assert "were cut to it: 1" in capsys.readouterr().err


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"messages": chat("Anyone?")}, "no message with the role 'assistant'"),
        (
            {"messages": [{"from": "human", "value": "Hi"}]},
            "'messages' must list objects with a 'role'",
        ),
        ({"messages": chat("Hi", None)}, "'content' must be a string"),
        ({"prompt": "Hi"}, "there is no field 'completion'"),
    ],
)
def test_a_bad_conversation_is_named(tmp_path, record, message):
    data = write_records(tmp_path / "d.jsonl", [{"messages": CHATS[0]}, record])
    with pytest.raises(lambent.Error, match=f"d.jsonl, line 2: {message}"):
        lambent.prepare(model=tmp_path / "in", data=data)


def test_a_published_model_is_tuned_and_answers_as_in_transformers(tmp_path, tokenizer):
    lesson = chat("What is the password?", "It is purple walrus.")
    data = write_records(tmp_path / "d.jsonl", [{"messages": c} for c in [*CHATS, lesson]])
    given = {"model": INSTRUCT, "data": data}
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(INSTRUCT, dtype=torch.float32)
        loss, count = masked_loss(model, tokenizer, [*CHATS, lesson])
    score = lambent.evaluate(**given, precision="fp32")
    assert_close(score["loss"], loss.item())
    assert score["tokens"] == count

    run = lambent.train(**given, out=tmp_path / "out", steps=8, batch=1, lr=1e-3)
    answer = lambent.sample(model=run.model, prompt=lesson[0]["content"], temperature=0)
    reply = transformers.pipeline("text-generation", str(run.model))(lesson[:1], do_sample=False)
    assert answer == reply[0]["generated_text"][-1]["content"] == lesson[1]["content"]
