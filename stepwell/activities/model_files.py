"""Sends a prompt with its files, or without those that the model turns out not to take."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace

from stepwell.activities import files
from stepwell.activities.runtime import Runtime, ServedAgent, failure
from stepwell.loop.context import BYTES_PER_TOKEN, files_of
from stepwell.models.endpoint import Endpoint
from stepwell.models.errors import ModelError
from stepwell.models.protocol import RawReply
from stepwell.prompts.messages import Prompt
from stepwell.schemas import events as ev
from stepwell.schemas import limits
from stepwell.schemas.files import FileRef
from stepwell.store import StoreError

_OF_FILES = re.compile("image|vision|multimodal|mmproj", re.IGNORECASE)


async def ask(
    runtime: Runtime,
    served: ServedAgent,
    endpoint: Endpoint,
    entries: Sequence[ev.Entry],
    render: Callable[[Collection[str]], Prompt],
    send: Callable[[Prompt], Awaitable[RawReply]],
) -> tuple[Prompt, RawReply, list[str]]:
    """The prompt that was answered, the reply, and the files that the model was only told of.

    What it could not be sent once is not sent again, so that its prompts go on only growing.
    """
    earlier, unseen = _as_of_last_reply(entries, endpoint)
    prompt = render(unseen)
    if not (wanted := prompt.files):
        return prompt, await send(prompt), sorted(unseen)
    taken = {file.id for entry in earlier for file in files_of(entry) if file.tokens}
    wanted = [file for file in wanted if file.is_text or endpoint.model.files]
    data = await _loaded(runtime, served, _within_one_request(wanted))
    unseen |= {file.id for file in prompt.files} - data.keys()
    while True:
        prompt = replace(render(unseen), file_data=data)
        try:
            return prompt, await send(prompt), sorted(unseen)
        except ModelError as error:
            binary = [file for file in prompt.files if not file.is_text]
            if not (binary and _may_be_of_files(error)):
                raise
        suspects = [file for file in binary if file.id not in taken] or binary
        pdfs = [file for file in suspects if not file.is_image]  # More models take images.
        unseen |= {file.id for file in pdfs or suspects}


def _as_of_last_reply(
    entries: Sequence[ev.Entry], endpoint: Endpoint
) -> tuple[Sequence[ev.Entry], set[str]]:
    """The entries that this endpoint has been sent, and the files that it was only told of."""
    for place in reversed(range(len(entries))):
        if isinstance(reply := entries[place], ev.Decided) and reply.endpoint == endpoint.id:
            return entries[:place], set(reply.unseen_files or ())
    return (), set()


def _within_one_request(refs: list[FileRef]) -> list[FileRef]:
    """The earliest that fit. The window alone would let in 2 GB of images."""
    kept, room = [], limits.REQUEST_FILE_BYTES
    for ref in refs:
        if (size := 0 if ref.is_text else ref.size) <= room:
            kept.append(ref)
            room -= size
    return kept


def _may_be_of_files(error: ModelError) -> bool:
    """Servers word it in many ways. If it was something else, the next request fails as well."""
    if error.status == 500:  # As llama.cpp answers.
        return bool(_OF_FILES.search(error.message))
    refused = error.kind == "unavailable" and error.status in (None, 400, 404, 415, 422)
    return refused or error.status == 413


async def _loaded(runtime: Runtime, served: ServedAgent, refs: list[FileRef]) -> dict[str, bytes]:
    """A file that is gone, as in an eval on another database, is left out."""
    try:
        found = {ref.id: await _content(runtime, served, ref) for ref in refs}
    except StoreError as error:
        raise failure(f"The run's files could not be read. {error}", "store") from None
    return {file_id: data for file_id, data in found.items() if data is not None}


async def _content(runtime: Runtime, served: ServedAgent, ref: FileRef) -> bytes | None:
    if not ref.is_text:
        return await files.read(runtime, ref)
    if (whole := await files.read_text(runtime, ref)) is None:
        return None
    most = (ref.tokens or 0) * BYTES_PER_TOKEN
    end = len(whole[:most].encode()[:most].decode(errors="ignore"))
    text = await files.masked(served, whole, 0, end)
    if end < len(whole):
        text += f"\n[Cut short. read_observation has the rest of {ref.id}, from {end}.]"
    return text.encode()
