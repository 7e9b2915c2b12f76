"""ShareGPT conversations as requests. They carry text and no times."""

import random
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from storagebench.formats.cells import plain_word
from storagebench.formats.json_stream import read_objects
from storagebench.formats.streams import bad_line
from storagebench.workloads.kvcache.policy import Request, Segment

# MLPerf's estimate where it has no tokenizer, and its caps.
CHARS_PER_TOKEN = 4
MAX_MESSAGE_TOKENS = 16_384
MAX_ANSWER_TOKENS = 2_048
# Each turn lists all before it, so the cost grows with the square of this.
MAX_MESSAGES = 5_000
_ASKERS = ("human", "user")
_ANSWERERS = ("gpt", "assistant", "chatgpt", "bing", "bard")
CONVERSATION_FIELDS = ("conversations", "conversation", "messages")


class Turn(NamedTuple):
    message_tokens: int
    answer_tokens: int


def read_conversations(path: Path) -> Iterator[list[Turn]]:
    """The conversations in which a question was answered, as token counts."""
    for line, fields in read_objects(path):
        messages = next((fields[name] for name in CONVERSATION_FIELDS if name in fields), None)
        if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
            raise bad_line(path, line, "it has no list of messages under 'conversations'")
        if len(messages) > MAX_MESSAGES:
            raise bad_line(path, line, f"it is over the limit of {MAX_MESSAGES:,} messages")
        try:
            spoken = [_speaker_and_tokens(message) for message in messages]
        except ValueError as error:
            raise bad_line(path, line, error) from None
        turns = [
            Turn(min(asked, MAX_MESSAGE_TOKENS), min(answered, MAX_ANSWER_TOKENS))
            for (asker, asked), (answerer, answered) in pairwise(spoken)
            if asker in _ASKERS and answerer in _ANSWERERS
        ]
        if turns:
            yield turns


def conversation_requests(
    conversations: Sequence[list[Turn]], name: str, seed: str, users: int, history: bool
) -> Iterator[Request]:
    """Shuffled conversations, `users` of them in flight at once and taking turns."""
    order = list(range(len(conversations)))
    random.Random(seed).shuffle(order)
    waiting = deque(_turns(conversations[n], f"{name}_{n}", history) for n in order)
    in_flight = deque(waiting.popleft() for _ in range(min(users, len(waiting))))
    while in_flight:
        conversation = in_flight.popleft()
        if request := next(conversation, None):
            yield request
            in_flight.append(conversation)
        elif waiting:
            in_flight.appendleft(waiting.popleft())


def _turns(turns: list[Turn], name: str, history: bool) -> Iterator[Request]:
    earlier: tuple[Segment, ...] = ()
    last_answer_tokens = 0
    for number, turn in enumerate(turns, start=1):
        new = Segment(f"{name}_turn_{number}", last_answer_tokens + turn.message_tokens)
        yield Request(0.0, new.key, new.tokens, turn.answer_tokens, earlier_turns=earlier)
        if history:
            earlier += (new,)
            last_answer_tokens = turn.answer_tokens


def _speaker_and_tokens(message: dict[str, Any]) -> tuple[str, int]:
    speaker = message.get("from", message.get("role"))
    text = message.get("value", message.get("content", False))
    if not isinstance(speaker, str) or not isinstance(text, str | None):
        raise ValueError("a message needs text under 'from' and 'value'")
    # A letter with an accent counts once, however it is stored.
    characters = len(unicodedata.normalize("NFC", text or ""))
    return plain_word(speaker), max(1, characters // CHARS_PER_TOKEN)
