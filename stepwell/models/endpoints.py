"""Builds an `Endpoint` from a `Model`: chooses its provider, and pools connections."""

import os
from dataclasses import replace
from urllib.parse import urlsplit

from stepwell.agents.model import OPENAI_PROVIDERS, Model
from stepwell.loop.ids import digest
from stepwell.models import api_choice, hosts
from stepwell.models.credentials import Credentials
from stepwell.models.endpoint import Endpoint, Slots
from stepwell.models.openai_http import Server
from stepwell.models.prices import Price, price_of
from stepwell.models.protocol import Provider


class Endpoints:
    """A worker's endpoints. Those on one server share its connections, and what is learned of it."""

    def __init__(self) -> None:
        self._servers: dict[tuple[str, bool], Server] = {}
        self._slots: dict[tuple[str, str], Slots] = {}
        self._providers: list[Provider] = []
        self._renamed: dict[Endpoint, Endpoint] = {}

    def open(self, model: Model, agent: str) -> Endpoint:
        """The endpoint for a model. Raises ValueError, saying what to set."""
        if not (model := from_environment(model)).name:
            raise ValueError(f"Agent {agent} has no model. Set STEPWELL_MODEL, or give it model=.")
        url = base_url_of(model)
        credentials = Credentials(model, url if speaks_openai(model) else None)
        if speaks_openai(model):
            api = api_choice.first_api(model, url)
            provider: Provider = api_choice.ApiSwitch(model, self._server(model, url), api)
            id = digest(provider.url, model.name, api, length=8)
        else:
            provider = _through_pydantic_ai(model, credentials.fixed)
            id = digest(provider.url, model.name, _provider_name(model), length=8)
        self._providers.append(provider)
        slots = self._slots.setdefault((provider.url, model.name), Slots())
        if model.max_concurrent:
            slots.caps.append(model.max_concurrent)
        price = price_for(model, provider.url)
        vendor = None if speaks_openai(model) else _provider_name(model)
        return Endpoint(
            model, provider, id=id, credentials=credentials, price=price, slots=slots, vendor=vendor
        )

    def renamed(self, endpoint: Endpoint, name: str) -> Endpoint:
        """Another model on the same server, under the same cap. Raises ValueError."""
        if name == endpoint.name:
            return endpoint
        if not isinstance(endpoint.model.provider, str | None):
            raise ValueError(f"Model {endpoint.name} is an object, so {name} cannot replace it.")
        if endpoint not in self._renamed or self._renamed[endpoint].name != name:
            other = self.open(replace(endpoint.model, name=name, prices=None), "")
            other.slots, self._renamed[endpoint] = endpoint.slots, other
        return self._renamed[endpoint]

    async def close(self) -> None:
        for provider in self._providers:
            await provider.close()
        for server in self._servers.values():
            await server.close()

    def _server(self, model: Model, url: str) -> Server:
        default = not model.base_url
        if (url, default) not in self._servers:
            self._servers[url, default] = Server(url, default=default)
        return self._servers[url, default]


def from_environment(model: Model) -> Model:
    """Fill in a model that has no name from `STEPWELL_MODEL` and `STEPWELL_PROVIDER`."""
    if model.name:
        return model
    if not isinstance(model.provider, str | None):
        return replace(model, name=model.provider.model_name)
    provider = model.provider
    if not (provider or model.base_url or model.api):
        provider = os.environ.get("STEPWELL_PROVIDER", "").strip() or None
    return replace(model, name=os.environ.get("STEPWELL_MODEL") or None, provider=provider)


def speaks_openai(model: Model) -> bool:
    return model.provider in OPENAI_PROVIDERS


def base_url_of(model: Model) -> str:
    """The model's base URL, or "" for its provider's default. Raises ValueError if it is malformed."""
    url = model.base_url or ""
    if speaks_openai(model):
        url = url or os.environ.get("OPENAI_BASE_URL", "").strip() or hosts.OPENAI
    if url and not _is_url(url):
        raise ValueError(
            f"The base URL of model {model.name} must start with https:// or http://, "
            "and name a host."
        )
    return url


def origin_of(model: Model) -> str:
    """The scheme, host and port of its base URL, or "". The rest of a URL may hold a secret."""
    parts = urlsplit(base_url_of(model))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.netloc else ""


def price_for(model: Model, url: str) -> Price | None:
    assert model.name
    vendor = _provider_name(model)
    if vendor and speaks_openai(model):
        vendor = "openai"
    return price_of(model.name, url, model.prices, vendor)


def _provider_name(model: Model) -> str | None:
    return model.provider if isinstance(model.provider, str | None) else model.provider.system


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(sound) and url.isprintable()


def _through_pydantic_ai(model: Model, key: str | None) -> Provider:
    try:
        from stepwell.models.pydantic_ai.provider import PydanticAI
    except ImportError:
        raise ValueError(
            f"Model {model.name} needs Pydantic AI for its provider. Install Stepwell's extra "
            "anthropic, bedrock or google, or pydantic-ai-slim with that provider's own extra."
        ) from None
    return PydanticAI(model, key)
