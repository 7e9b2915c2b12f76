"""Keys that arrive together, as over a slow link, act as if they had been typed slowly.

Textual hands each key to whatever has the focus on arrival. The letters after a tab or a slash
would then go to the field before, or be obeyed as commands.
"""

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any, cast

from textual.app import App
from textual.events import Event, Key, Paste
from textual.message_pump import MessagePump

# A busy widget holds up the keyboard no longer than this.
_SETTLE_SECONDS = 5
# A key reaches its binding, that posts a message, and the message's handler asks for the focus.
_ROUNDS = 3
# Held down, these must not queue up behind the work that each one starts.
_REPEATING = ("up", "down")


def _as_typed(event: Key | Paste) -> list[Key | Paste]:
    """A terminal cannot tell esc and a letter in one packet from alt with that letter."""
    if isinstance(event, Key) and event.character and event.key == f"alt+{event.character}":
        return [Key("escape", "\x1b"), Key(event.character, event.character)]
    return [event]


async def _caught_up(nodes: list[MessagePump]) -> None:
    for node in nodes:
        reached = asyncio.Event()
        if node.call_later(reached.set):
            # A dialog that closes drops its messages.
            while node.is_attached and not reached.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(reached.wait(), 0.02)


class TypeaheadApp(App[None]):
    def __init__(self) -> None:
        super().__init__()
        # The first is taking effect.
        self._typed: deque[Key | Paste] = deque()

    async def on_event(self, event: Event) -> None:
        # Without a terminal, whoever sends the keys waits after each.
        if not isinstance(event, Key | Paste) or event.is_forwarded or self.is_headless:
            await super().on_event(event)
            return
        is_idle = not self._typed
        self._typed.extend(_as_typed(event))
        if is_idle:
            await self._deliver()

    async def _deliver(self) -> None:
        while len(self._typed) > 1 and self._is_repeated():
            await super().on_event(self._typed.popleft())
        path = self._focus_path()
        await super().on_event(self._typed[0])
        # Not a coroutine yet: if the key quits the app, it would never be awaited.
        self.run_worker(cast("Any", partial(self._settle, path)), group="typeahead")

    def _is_repeated(self) -> bool:
        first, second = (getattr(self._typed[index], "key", None) for index in (0, 1))
        return first == second and first in _REPEATING

    def _focus_path(self) -> list[MessagePump]:
        return list((self.focused or self.screen).ancestors_with_self)

    async def _settle(self, path: list[MessagePump]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_SETTLE_SECONDS):
                for _ in range(_ROUNDS):
                    await _caught_up(path)
                    if not self.screen_stack:
                        return
                    path = self._focus_path()
        self.call_later(self._next)

    async def _next(self) -> None:
        self._typed.popleft()
        if self._typed:
            await self._deliver()
