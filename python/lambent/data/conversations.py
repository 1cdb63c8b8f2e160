"""From a record of messages, or of a prompt and a completion, to text with its answers marked."""

from collections.abc import Iterator
from typing import Any

from lambent.data.sources import Record, Source
from lambent.data.tokenizer import Tokenizer
from lambent.errors import Error, first_line

FIELDS = ["messages", "prompt", "completion", "tools"]
Message = dict[str, Any]
Span = tuple[int, int]


def found_in(source: Source) -> bool:
    fields = source.field_names(records=1)
    return "messages" in fields or fields >= {"prompt", "completion"}


def _tidied(message: Message) -> Message:
    # Parquet gives each message the keys of all others.
    kept = {k: v for k, v in message.items() if v is not None or k == "content"}
    role = message["role"].strip().lower()
    return kept | {"role": role} if role in ("system", "user", "assistant", "tool") else kept


def _listed(record: Record, field: str, role: str | None = None) -> list[Message]:
    if field not in record.fields:
        raise Error(f"{record.where}: there is no field {field!r}, nor 'messages'.")
    value = record.fields[field]
    if role and isinstance(value, str):
        value = [{"role": role, "content": value}]
    if not isinstance(value, list) or not all(
        isinstance(m, dict) and isinstance(m.get("role"), str) for m in value
    ):
        raise Error(f"{record.where}: {field!r} must list objects with a 'role' and a 'content'.")
    for message in value:
        if not message.get("tool_calls"):
            Record(record.where, message).text("content")
    return list(map(_tidied, value))


def _messages(record: Record) -> tuple[list[Message], int]:
    """All of them, and how many are only the prompt."""
    if record.fields.get("messages") is not None:
        return _listed(record, "messages"), 1
    prompt = _listed(record, "prompt", "user")
    return prompt + _listed(record, "completion", "assistant"), len(prompt)


def texts(source: Source) -> Iterator[str]:
    return (m["content"] or "" for r in source.records(FIELDS) for m in _messages(r)[0])


def _without_template(record: Record, tokenizer: Tokenizer) -> tuple[str, list[Span]]:
    if not all(isinstance(record.fields.get(field), str) for field in ("prompt", "completion")):
        raise Error(
            f"{record.where}: messages need a chat template, and the tokenizer has none; use an "
            "instruction-tuned model, or records of a 'prompt' and a 'completion'."
        )
    start, end = (
        tokenizer.backend.decode(ids, skip_special_tokens=False)
        for ids in (tokenizer.start, tokenizer.end)
    )
    prompt = start + record.text("prompt")
    text = prompt + record.text("completion") + end
    return text, [(len(prompt), len(text))]


def render(record: Record, tokenizer: Tokenizer) -> tuple[str, list[Span]]:
    """An answer runs from the end of the template's generation prompt to the end of its turn."""
    messages, given = _messages(record)
    if not tokenizer.wrapper.chat_template:
        return _without_template(record, tokenizer)

    def through(count: int, asking: bool = False) -> str:
        try:
            return tokenizer.chat(messages[:count], asking, record.fields.get("tools"))
        except Exception as error:
            reason = first_line(error)
            raise Error(f"{record.where}: the chat template refuses it: {reason}") from error

    turns = [i for i in range(given, len(messages)) if messages[i]["role"] == "assistant"]
    if not turns:
        raise Error(f"{record.where}: no message with the role 'assistant' answers another.")
    whole, spans = through(len(messages)), []
    for turn in turns:
        before = through(turn, asking=True)
        after = whole if turn + 1 == len(messages) else through(turn + 1)
        end = len(after)
        if not whole.startswith(after):  # as when earlier turns lose their reasoning
            content = (messages[turn]["content"] or "").strip()[-20:]
            closing = after.rpartition(content)[2] if content else after[-20:]
            found = whole.find(closing, len(before))
            end = found + len(closing) if found >= 0 else 0
        if not whole.startswith(before) or end <= len(before):
            raise Error(
                f"{record.where}: the chat template rewrites what comes before message {turn + 1}, "
                "so its answer cannot be told apart."
            )
        spans.append((len(before), end))
    return whole, spans
