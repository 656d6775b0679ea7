"""Streams a run's replies to a client. Text comes early from the store, and history overrules it."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from stepwell.history.follower import Follower
from stepwell.schemas import events as ev
from stepwell.schemas.token_stream import Token, TokenKind

if TYPE_CHECKING:
    from stepwell.store import Store

POLL_SECONDS = 0.1
END = "end"
_CURSOR = re.compile(r"([1-9][0-9]{0,8})-([0-9]{1,9})-([0-9a-f]{16})")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


class DisplayedText:
    """Tracks how much of the current reply a reader has, and yields the tokens that update it."""

    def __init__(self, cursor: str | None = None) -> None:
        match = _CURSOR.fullmatch(f"1-0-{_digest('')}" if cursor in (None, END) else str(cursor))
        if not match:
            raise ValueError("after: must be the cursor of a token")
        self.step, self._length, self._digest = int(match[1]), int(match[2]), match[3]
        self.ended = cursor == END
        self._streams = self._writing = False
        self._draft: str | None = None
        self._seq = -1
        self._open: set[str] = set()
        """Calls and reviews. The model writes nothing while there are any."""

    @property
    def awaits_text(self) -> bool:
        due = self._writing or self._length < len(self._draft or "")
        return self._streams and due and not self._open

    def streamed(self, text: str) -> Iterator[Token]:
        """The tokens for `text`, which is the reply so far as the latest attempt has it."""
        if self._draft is None or (self._draft.startswith(text) and len(text) > self._length):
            yield from self._show(text)

    def on_event(self, event: ev.Event) -> Iterator[Token]:
        if event.seq <= self._seq:  # The run was reset.
            yield from self._show("")
            self._open.clear()
            self.step, self._draft = event.step + (not isinstance(event, ev.Decided)), None
        self._seq = event.seq
        if isinstance(event, ev.Started | ev.HandedOff):
            self._streams = event.spec.stream
        elif isinstance(event, ev.Decided) and event.step >= self.step:
            yield from self._decided(event)
        elif (
            isinstance(event, ev.AnswerChecked) and event.problems and event.step == self.step
        ) or (isinstance(event, ev.UndoStarted) and self._draft is not None):
            yield from self._close("withdrawn")
        elif isinstance(event, ev.Ended):
            yield from self._ended(event)
        elif self._draft is None and event.step >= self.step:
            # A sub-agent's steps, or a fork's, came between.
            yield from self._close("withdrawn")
            self.step = event.step + 1
        self._writing = event.step + 1 == self.step
        self._track(event)

    def interrupted(self) -> Iterator[Token]:
        yield from self._close("withdrawn")

    def _track(self, event: ev.Event) -> None:
        if isinstance(event, ev.Decided):
            self._open = {call.id for call in event.calls}
        elif isinstance(event, ev.CallIssued):
            self._open.add(event.call.id)
        elif isinstance(event, ev.Observed):
            self._open.discard(event.observation.id)
        elif isinstance(event, ev.ReviewOpened):
            self._open.add(event.review.id)
        elif isinstance(event, ev.ReviewClosed):
            self._open.discard(event.review_id)

    def _decided(self, event: ev.Decided) -> Iterator[Token]:
        if event.step > self.step:
            yield from self._close("withdrawn")
            self.step = event.step
        text = event.text or ""
        if event.calls:
            yield from self._show(text if self._streams else "")
            yield from self._close("aside")
        else:  # A draft is not filled in from history: the worker may have a new guardrail.
            self._draft = text
            if not self._begins(text):
                yield from self._show("")

    def _ended(self, event: ev.Ended) -> Iterator[Token]:
        answer = event.result.answer
        if event.result.status != "completed" or not answer:
            yield from self._close("withdrawn")
            return
        step = max(event.step, 1)  # A run that only undoes has no step, and a cursor needs one.
        if self.step != step:
            yield from self._close("withdrawn")
            self.step = step
        kind: TokenKind = "rewritten" if self._length and self._draft != answer else "accepted"
        if kind == "accepted":
            yield from self._show(answer, provisional=False)
        self.ended = True
        yield Token(kind=kind, step=self.step, text=answer, provisional=False, cursor=END)

    def _begins(self, text: str) -> bool:
        return _digest(text[: self._length]) == self._digest

    def _show(self, text: str, *, provisional: bool = True) -> Iterator[Token]:
        if not self._begins(text):
            self._length, self._digest = 0, _digest("")
            yield Token(kind="reset", step=self.step, cursor=self._cursor)
        if new := text[self._length :]:
            self._length, self._digest = len(text), _digest(text)
            yield Token(
                kind="text", step=self.step, text=new, provisional=provisional, cursor=self._cursor
            )

    def _close(self, kind: TokenKind) -> Iterator[Token]:
        step, shown = self.step, self._length
        self.step, self._length, self._digest, self._draft = step + 1, 0, _digest(""), None
        if shown:
            yield Token(kind=kind, step=step, cursor=self._cursor)

    @property
    def _cursor(self) -> str:
        return f"{self.step}-{self._length}-{self._digest}"


class _StoredText:
    """Polls the store for the streamed text of one step at a time."""

    def __init__(self, store: Callable[[], "Store | None"], run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._key, self._last, self._text = ("", 0), ("", 0), ""

    async def poll(self, execution: str, step: int) -> str | None:
        """None if nothing is new, or the store is down."""
        from stepwell.store import StoreError, token_stream

        await asyncio.sleep(POLL_SECONDS)
        if self._key != (execution, step):
            self._key, self._last, self._text = (execution, step), ("", 0), ""
        before, batches = self._last, []
        with suppress(StoreError):
            if store := self._store():
                batches = await token_stream.read(
                    store.database, self._run_id, execution, step, before
                )
        for batch in batches:
            if batch.attempt != self._last[0]:
                self._last, self._text = (batch.attempt, 0), ""
            if batch.number == self._last[1] + 1:  # After a lost batch, the rest is of no use.
                self._last, self._text = (batch.attempt, batch.number), self._text + batch.text
        return None if self._last == before else self._text


async def follow(
    follower: Follower, store: Callable[[], "Store | None"], run_id: str, after: str | None
) -> AsyncGenerator[Token, None]:
    displayed, stored = DisplayedText(after), _StoredText(store, run_id)
    arrived: asyncio.Queue[ev.Event] = asyncio.Queue()
    woken = asyncio.Event()

    async def listen() -> None:
        async with aclosing(follower.events()) as events:
            async for event in events:
                arrived.put_nowait(event)
                woken.set()

    listening = asyncio.create_task(listen())
    listening.add_done_callback(lambda _: woken.set())
    polling: asyncio.Task[str | None] | None = None
    polled = (follower.execution, 0)
    try:
        while not displayed.ended:
            tokens: Iterator[Token] = iter(())
            if not arrived.empty():
                tokens = displayed.on_event(arrived.get_nowait())
            elif listening.done():
                listening.result()
                tokens, displayed.ended = displayed.interrupted(), True
            elif polling and polling.done():
                text, polling = polling.result(), None
                if text is not None and polled == (follower.execution, displayed.step):
                    tokens = displayed.streamed(text)
            else:  # Beside the history, so that a store that hangs cannot delay the answer.
                if not polling and displayed.awaits_text and follower.execution:
                    polled = (follower.execution, displayed.step)
                    polling = asyncio.create_task(stored.poll(follower.execution, displayed.step))
                    polling.add_done_callback(lambda _: woken.set())
                woken.clear()
                await woken.wait()
            for token in tokens:
                yield token
    finally:
        tasks = [listening, polling] if polling else [listening]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
