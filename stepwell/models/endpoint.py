"""`Endpoint`: one model on one server, with its provider, key, limits and price."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property

from stepwell.agents.model import ATTEMPTS, Model, seconds_to_wait
from stepwell.models import thoughts, usage
from stepwell.models.credentials import Credentials, LoadContext, without_secrets
from stepwell.models.errors import ModelError
from stepwell.models.prices import Price
from stepwell.models.protocol import OnText, Provider, ProviderRequest, RawReply
from stepwell.prompts.messages import Prompt
from stepwell.schemas.base import clip, to_seconds
from stepwell.schemas.spec import ModelSpec
from stepwell.threads import off_loop


class Slots:
    """A worker's cap on calls to one model. Where its agents differ, the lowest holds."""

    def __init__(self) -> None:
        self.caps: list[int] = []

    @cached_property
    def one(self) -> AbstractAsyncContextManager[None]:
        return asyncio.Semaphore(min(self.caps)) if self.caps else nullcontext()


class Endpoint:
    def __init__(
        self,
        model: Model,
        provider: Provider,
        *,
        id: str,
        credentials: Credentials,
        price: Price | None,
        slots: Slots,
        vendor: str | None = None,
    ) -> None:
        assert model.name
        self.model, self.name, self.provider = model, model.name, provider
        self.id, self.credentials, self.price, self.slots = id, credentials, price, slots
        self.spec = ModelSpec(
            name=model.name,
            context_tokens=model.context_tokens,
            timeout=to_seconds(model.timeout),
            attempts=model.attempts or ATTEMPTS,
            retry_for=seconds_to_wait(model),
            priced=price is not None,
            provider=vendor,
        )
        self._starts_thinking = False

    async def ask(
        self, prompt: Prompt, context: LoadContext, on_text: OnText | None = None
    ) -> RawReply:
        """One attempt. With `on_text` it is streamed, and that gets the answer's text as it comes.

        Raises `ModelError`, whose message names the model and never holds the key.
        """
        request, keys = ProviderRequest(prompt), list[str]()
        try:
            async with asyncio.timeout(self.spec.timeout):
                return await self._authorized(request, context, on_text, keys)
        except TimeoutError:
            error = ModelError("transient", f"No reply in {self.spec.timeout:g} seconds.")
        except ModelError as failed:
            error = failed
        message = without_secrets(error.message, keys, self.model)
        message = clip(message, 600)
        if error.status == 401 and self.model.base_url and not keys:
            message += " With base_url, a key is sent only if api_key_env or api_key gives one."
        safe = ModelError(error.kind, f"Model {self.name}: {message}", error.pause)
        safe.status, safe.of_the_request = error.status, error.of_the_request
        safe.spend = usage.priced(request.usage, self.price) if request.usage else None
        raise safe

    async def _authorized(
        self,
        request: ProviderRequest,
        context: LoadContext,
        on_text: OnText | None,
        keys: list[str],
    ) -> RawReply:
        """A token may expire on its way. So after a 401 or 403 the function is asked once more."""
        request.api_key = await self.credentials.key(context)
        keys += filter(None, [request.api_key])
        try:
            return await self._complete(request, on_text)
        except ModelError as error:
            if error.status not in (401, 403) or not self.credentials.vary:
                raise
            request.api_key = await self.credentials.key(context)
            if request.api_key in keys:
                raise
        keys += filter(None, [request.api_key])
        return await self._complete(request, on_text)

    async def _complete(self, request: ProviderRequest, on_text: OnText | None) -> RawReply:
        answer = thoughts.Answer(on_text or discard, thinking=self._starts_thinking)
        request.on_text = answer.add if on_text else discard if self.model.stream else None
        raw = await self.provider.complete(request)
        if on_text:
            thinking = await off_loop(len(raw.text), thoughts.opened_by_template, raw.text)
            self._starts_thinking = self._starts_thinking or thinking
            unseen = "" if answer.begun else raw.text  # Held back, or the server did not stream.
            if text := await off_loop(len(unseen), thoughts.answer_in, unseen):
                on_text(text)
        return raw


def discard(text: str) -> None:
    """Takes a stream that nobody reads."""
