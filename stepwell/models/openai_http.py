"""HTTP to one server that speaks OpenAI's APIs."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai
from pydantic_core import to_json

from stepwell.agents.model import Api
from stepwell.models.body_reader import BodyReader
from stepwell.models.errors import ModelError, error_in, silent
from stepwell.models.protocol import RawReply
from stepwell.schemas import limits
from stepwell.schemas.base import Json

ERROR_BYTES = 64 * limits.KB
CONNECT_SECONDS = 20
CLOSING_SECONDS = 1
"""How long a finished stream may take to close, so that its connection can be used again."""


class Server:
    """The HTTP client for one base URL."""

    def __init__(self, base_url: str, *, default: bool) -> None:
        """The SDK's settings from the environment go only to the `default` server."""
        parts = urlsplit(base_url)
        self.url = parts._replace(query="", fragment="").geturl().rstrip("/")
        self.apis: dict[str | None, Api] = {}
        """For each model that has refused one API, the other."""
        self._query = dict(parse_qsl(parts.query))
        # Certificates are slow to load, so for a plain URL none is loaded, and none trusted.
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if parts.scheme == "http" else True
        # A redirect would take the key's header, and the conversation, somewhere else.
        self._http = openai.DefaultAsyncHttpxClient(
            verify=trusted, follow_redirects=False, event_hooks={"response": [_raise_error]}
        )
        # The SDK gives its headers once. Building each request with it took 4% of a worker's CPU.
        sdk = openai.AsyncOpenAI(base_url=self.url, api_key="none", http_client=self._http)
        usual = {name: v for name, v in sdk.default_headers.items() if isinstance(v, str)}
        custom = _headers_from_environment()
        self._headers = [*usual.items(), *((name, None) for name in custom if not default)]
        self._authorizes_itself = default and "authorization" in map(str.lower, custom)

    def authorization(self, key: str | None) -> dict[str, str]:
        return {} if self._authorizes_itself else {"Authorization": f"Bearer {key or 'none'}"}

    async def post(
        self,
        path: str,
        body: Json,
        headers: Mapping[str, str | None],
        reader: BodyReader,
        silence: float | None,
    ) -> RawReply:
        """Send one request. Raises `ModelError`. A header whose value is None is left out."""
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS, read=silence)
        given = (*self._headers, ("Content-Type", "application/json"), *headers.items())
        wanted = {name.title(): value for name, value in given}  # The last spelling of a name wins.
        request = self._http.build_request(
            "POST",
            self.url + path,
            content=to_json(body),
            headers={name: value for name, value in wanted.items() if value is not None},
            params=self._query or None,
            timeout=timeout,
        )
        try:
            response = await self._http.send(request, stream=True)
        except ModelError:
            raise
        except httpx2.ReadTimeout:
            raise silent(silence) from None
        except Exception as error:  # Its text may quote a header.
            cause = type(error).__name__
            raise ModelError("transient", f"The server could not be reached ({cause}).") from None
        return await _read(response, reader, silence)

    async def close(self) -> None:
        await self._http.aclose()


def _headers_from_environment() -> list[str]:
    custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    names = [line.partition(":")[0].strip() for line in custom if ":" in line]
    return ["OpenAI-Organization", "OpenAI-Project", *names]


def _chunks(response: httpx2.Response) -> aclosing[Any]:
    return aclosing(cast(Any, response.aiter_bytes()))


async def _read(response: httpx2.Response, reader: BodyReader, silence: float | None) -> RawReply:
    try:
        async with _chunks(response) as chunks:
            async for chunk in chunks:
                reader.feed(chunk)
                if reader.done:
                    await _await_close(chunks)
                    break
    except httpx2.HTTPError as broken:
        try:
            return reader.reply()
        except ModelError as error:
            if error.kind != "transient":
                raise
            if isinstance(broken, httpx2.ReadTimeout):
                raise silent(silence) from None
            raise ModelError("transient", "The connection broke before the reply ended.") from None
    finally:
        await response.aclose()
    return reader.reply()


async def _await_close(chunks: AsyncIterator[bytes]) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(CLOSING_SECONDS):
            await anext(chunks, None)


async def _raise_error(response: httpx2.Response) -> None:
    """Raise for an error response before the SDK does, which would read its body however long."""
    if response.is_success:
        return
    data = b""
    with suppress(httpx2.HTTPError):
        async with _chunks(response) as chunks:
            async for chunk in chunks:
                data += chunk
                if len(data) > ERROR_BYTES:
                    break
    raise error_in(response.status_code, data[:ERROR_BYTES], response.headers)
