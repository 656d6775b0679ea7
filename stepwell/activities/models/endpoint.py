"""One model on one server."""

import os
from dataclasses import dataclass, field
from typing import Any

import openai

from stepwell.activities.models import chat, faults
from stepwell.activities.models.decoding import RawReply
from stepwell.agents.model import Model
from stepwell.loop.ids import digest
from stepwell.loop.prompt import Prompt
from stepwell.schemas.base import dumps, to_seconds
from stepwell.schemas.spec import ModelSpec


@dataclass
class Endpoint:
    model: Model
    name: str
    client: openai.AsyncOpenAI
    id: str = field(init=False)

    def __post_init__(self) -> None:
        self.id = digest(str(self.client.base_url), self.name, length=8)

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            name=self.name,
            context_tokens=self.model.context_tokens,
            timeout=to_seconds(self.model.timeout),
            attempts=self.model.attempts,
        )

    async def ask(self, prompt: Prompt) -> RawReply:
        """Raises `faults.Fault`."""
        body = chat.request(self.name, prompt) | dict(self.model.parameters)
        with faults.classified(self.name, self.client.api_key):
            # `post` skips the SDK's parameter transform, which costs more than all the rest.
            data = await self.client.post(
                "/chat/completions",
                cast_to=bytes,
                content=dumps(body).encode(),
                options={"headers": {"Content-Type": "application/json"}},
            )
            return chat.reply(data)


class Endpoints:
    """Models that share a server and a key share their connections."""

    def __init__(self) -> None:
        self._clients: dict[Any, openai.AsyncOpenAI] = {}

    def open(self, model: Model, agent: str) -> Endpoint:
        """Raises ValueError, saying what to set."""
        name = model.name or os.environ.get("STEPWELL_MODEL")
        if not name:
            raise ValueError(f"Agent {agent} has no model. Set STEPWELL_MODEL, or give it model=.")
        base_url = model.base_url or os.environ.get("OPENAI_BASE_URL") or None
        # OPENAI_API_KEY is never sent to a server that only the model names.
        variable = model.api_key_env or (None if model.base_url else "OPENAI_API_KEY")
        key = os.environ.get(variable, "").strip() if variable else ""
        if not key and (model.api_key_env or base_url is None):
            local = "" if model.api_key_env else ", or OPENAI_BASE_URL to a server that needs none"
            raise ValueError(f"The model {name} has no key. Set {variable}{local}.")
        if base_url and not base_url.startswith(("http://", "https://")):
            raise ValueError(f"The base URL of model {name} must start with https:// or http://.")
        if (base_url, key) not in self._clients:
            self._clients[base_url, key] = openai.AsyncOpenAI(
                base_url=base_url, api_key=key or "none", max_retries=0, timeout=None
            )
        return Endpoint(model, name, self._clients[base_url, key])

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
