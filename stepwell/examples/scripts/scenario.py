"""`Scenario`: an example agent with the scripts, data and decisions to run it unattended."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from sqlite3 import Connection
from typing import Any

from stepwell import Agent, File, User
from stepwell.client import Client
from stepwell.client.unsent_decision import UnsentDecision
from stepwell.examples import data
from stepwell.examples.scripts.conversation import Conversation
from stepwell.testing import ModelRequest, ScriptedModel

Script = Callable[[Conversation], Any]
Tell = Callable[[str], None]


@dataclass(frozen=True)
class Path:
    """One way that a scenario can go."""

    turns: Mapping[str, list[str]]
    """What the user says, by language."""
    script: Script
    seed: str
    decision: UnsentDecision = field(default_factory=lambda: UnsentDecision("approve"))
    during_review: str = ""
    """SQL that the rest of the shop runs while a review waits. Running it again changes nothing."""
    photo: Callable[[], File] | None = None
    """What the user attaches to their last turn."""
    kills_worker: bool = False
    """The demo kills the worker just after the write has committed."""
    second_ticket: Mapping[str, str] = field(default_factory=dict)
    """What the user then says in a new conversation, by language."""


@dataclass(frozen=True)
class Scenario:
    agent: Agent
    ways: Mapping[str, Path]
    intake: Script
    effects_query: str | None = None
    user: User = field(default_factory=lambda: User(id="customer-1"))
    reviewer: User = field(default_factory=lambda: User(id="reviewer-1", roles=["support"]))
    deps: Callable[[Connection], Any] = field(default=lambda db: db)
    """Makes the worker's `deps` of the seeded database."""
    outside: Callable[[Client, Any, Tell], Coroutine[Any, Any, None]] | None = None
    """Plays the services that call back, for as long as it runs. It is given the `deps`."""
    caveat: str | None = None
    """How the scenario differs from real life, if a watcher could be misled."""

    @property
    def name(self) -> str:
        return self.agent.name

    @property
    def paths(self) -> list[str]:
        """The first is the default."""
        return list(self.ways)

    def turns(self, path: str | None = None, lang: str = "en") -> list[str]:
        """What the user says. Each turn is a run that continues the one before."""
        turns = self.way(path).turns
        if lang not in turns:
            raise ValueError(f"The language is one of: {', '.join(turns)}. Got {lang!r}.")
        return list(turns[lang])

    def attachments(self, turn: int, path: str | None = None) -> list[File]:
        """What the user attaches to a turn. Turns count from 1."""
        photo = self.way(path).photo
        return [photo()] if photo and turn == len(self.turns(path)) else []

    def model(self, path: str | None = None) -> ScriptedModel:
        self.way(path)
        reply = partial(self.reply, path=path)
        return ScriptedModel(reply, intake=reply)

    def reply(self, request: ModelRequest, path: str | None = None) -> Any:
        script = self.intake if request.purpose == "intake" else self.way(path).script
        return script(Conversation(request))

    def open(self, path: str | None = None) -> AbstractContextManager[Connection]:
        """The seeded database, for a worker's `deps`."""
        return data.database(self.way(path).seed)

    @asynccontextmanager
    async def outside_world(self, client: Client, deps: Any, tell: Tell) -> AsyncIterator[None]:
        playing = self.outside and asyncio.create_task(self.outside(client, deps, tell))
        try:
            yield
        finally:
            if playing:
                playing.cancel()
                with suppress(asyncio.CancelledError):
                    await playing

    def decision(self, path: str | None = None) -> UnsentDecision:
        """What an unattended reviewer does."""
        return self.way(path).decision

    def change_during_review(self, deps: Connection, path: str | None = None) -> bool:
        """Do what the rest of the shop does while a review waits. True if a row changed."""
        before = deps.total_changes
        deps.executescript(self.way(path).during_review)
        return deps.total_changes > before

    def effects(self, deps: Connection) -> list[str]:
        """What has been written to the database."""
        return [row[0] for row in deps.execute(self.effects_query)] if self.effects_query else []

    def way(self, path: str | None) -> Path:
        if path is not None and path not in self.ways:
            raise ValueError(f"The paths of {self.name} are: {', '.join(self.ways)}. Got {path!r}.")
        return self.ways[path or self.paths[0]]
