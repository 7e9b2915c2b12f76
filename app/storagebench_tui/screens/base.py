"""What the main screens share: the tab bar, the key bar, and work off the UI's thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, cast

from textual.app import ComposeResult
from textual.message import Message
from textual.screen import Screen

from storagebench.errors import StorageBenchError
from storagebench.formats.tables import printable
from storagebench_tui.widgets.key_bar import KeyBar
from storagebench_tui.widgets.tab_bar import TabBar

if TYPE_CHECKING:
    from storagebench_tui.app import StorageBenchApp

Value = TypeVar("Value")


class PaletteEntry(NamedTuple):
    title: str
    help: str
    callback: Callable[[], object]


def explain(error: BaseException) -> str:
    if isinstance(error, StorageBenchError):
        return printable(str(error))
    if isinstance(error, OSError):
        return printable(f"{error.filename or 'The system refused'}: {error.strerror or error}.")
    return printable(f"Unexpected {type(error).__name__}: {error}. Please report this fault.")


async def in_thread(work: Callable[[], Value], turn: "threading.Lock | None" = None) -> Value:
    """A daemon thread, so that a slow plan or a hung mount never holds up quitting."""
    outcome: Future[Value] = Future()

    def run() -> None:
        with turn or threading.Lock():
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except Exception as error:  # noqa: BLE001  (raised again where it is awaited)
                    outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class MainScreen(Screen[None]):
    """Its bindings also fill the help overlay and the command palette."""

    HELP: ClassVar[str] = ""

    def __init__(self) -> None:
        super().__init__()
        # A new screen has no stale styles, yet Textual would parse all CSS again for it, twice.
        self._css_update_count = getattr(self.app, "_css_update_count", -1)
        # Set now, the size's classes save styling and laying out every widget a second time.
        breakpoints = (self.app.HORIZONTAL_BREAKPOINTS, self.app.VERTICAL_BREAKPOINTS)
        for length, steps in zip(self.app.size, breakpoints, strict=True):
            self.add_class(max(step for step in steps or () if step[0] <= length)[1], update=False)
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @property
    def shell(self) -> "StorageBenchApp":
        return cast("StorageBenchApp", self.app)

    async def _on_message(self, message: Message) -> None:
        """Handlers, timers and callbacks all pass here, and a fault in one would close the app."""
        with self.shell.guard():
            await super()._on_message(message)

    def compose(self) -> ComposeResult:
        yield TabBar(type(self).__name__)
        yield from self.compose_body()
        yield KeyBar()

    def compose_body(self) -> ComposeResult:
        yield from ()

    def palette_entries(self) -> Iterable[PaletteEntry]:
        """What the palette offers here besides the screen's keys."""
        return ()

    def background(
        self,
        name: str,
        work: Callable[[], Value],
        done: Callable[[Value], object],
        failed: Callable[[str], object] | None = None,
    ) -> None:
        """Work of one name runs in turn, and only the newest reports back."""

        async def run() -> None:
            try:
                value = await in_thread(work, self._turns[name])
            except Exception as error:  # noqa: BLE001  (no error closes the app)
                (failed or self.shell.show_error)(explain(error))
            else:
                with self.shell.guard():
                    done(value)

        # Not a coroutine yet: one that is replaced before its turn would never be awaited.
        self.run_worker(cast("Any", run), name=name, group=name, exclusive=True)
