"""Encodes and decodes the `body` columns, encrypted if keys are set. Nothing else looks inside one."""

import json
from base64 import b64decode, b64encode
from datetime import datetime
from typing import TypeVar

from pydantic_core import PydanticSerializationError

from stepwell.encryption import ID_BYTES, SETTING, configured_keys
from stepwell.schemas.base import Wire, clean
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.events import EVENT, Event
from stepwell.schemas.files import FileRef
from stepwell.schemas.notes import Note
from stepwell.schemas.reservations import Release, WriteRecord
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.token_stream import Batch
from stepwell.store.errors import StoreError

W = TypeVar("W", bound=Wire)

_SEALED_TEXT, _SEALED_BYTES = "sealed:", b"\xff"
"""Neither JSON nor UTF-8 can begin so, and so plain and encrypted rows can stand side by side."""

_PLAIN_BYTES = b"\xfe"
"""Goes before a plain file that begins like either mark, as every JPEG does."""

BLOB_HEAD = len(_SEALED_BYTES) + ID_BYTES
"""How much of a blob's body says which key it is under."""


class Codec:
    def __init__(self) -> None:
        self.keys = configured_keys()

    def encode(self, value: Wire) -> str:
        text = self._json(value)
        return (
            _SEALED_TEXT + b64encode(self.keys.seal(text.encode())).decode() if self.keys else text
        )

    def _json(self, value: Wire) -> str:
        """JSON, which escapes U+0000. A lone surrogate, which it cannot hold, becomes U+FFFD."""
        try:
            return value.to_bytes().decode()
        except PydanticSerializationError:
            plain = value.model_dump(exclude_none=True)
            return clean(json.dumps(plain, ensure_ascii=False, default=datetime.isoformat))

    def event(self, body: str) -> Event:
        return EVENT.validate_json(self._plain(body), extra="ignore")

    def review(self, body: str) -> PendingReview:
        return PendingReview.model_validate_json(self._plain(body), extra="ignore")

    def late_commit(self, body: str) -> LateCommit:
        return LateCommit.model_validate_json(self._plain(body))

    def read(self, kind: type[W], body: str) -> W:
        return kind.model_validate_json(self._plain(body), extra="ignore")

    def note(self, body: str) -> Note:
        return Note.model_validate_json(self._plain(body))

    def write(self, body: str) -> WriteRecord:
        return WriteRecord.model_validate_json(self._plain(body), extra="ignore")

    def release(self, body: str) -> Release:
        return Release.model_validate_json(self._plain(body))

    def file(self, body: str) -> FileRef:
        return FileRef.model_validate_json(self._plain(body))

    def batch(self, body: str) -> Batch:
        return Batch.model_validate_json(self._plain(body))

    def same_event(self, one: str, other: str) -> bool:
        """Two versions of Stepwell may spell one event differently."""
        return one == other or self.event(one) == self.event(other)

    def encode_blob(self, data: bytes) -> bytes:
        if self.keys:
            return _SEALED_BYTES + self.keys.seal(data)
        return _PLAIN_BYTES + data if data.startswith((_SEALED_BYTES, _PLAIN_BYTES)) else data

    def blob(self, body: bytes) -> bytes:
        sealed = body.startswith(_SEALED_BYTES)
        return self._opened(body[1:]) if sealed else body.removeprefix(_PLAIN_BYTES)

    def can_read_blob(self, head: bytes) -> bool:
        if not head.startswith(_SEALED_BYTES):
            return True
        return self.keys is not None and head[1:BLOB_HEAD].hex() in self.keys.ids

    def _plain(self, body: str) -> str | bytes:
        sealed = body.startswith(_SEALED_TEXT)
        return self._opened(b64decode(body.removeprefix(_SEALED_TEXT))) if sealed else body

    def _opened(self, sealed: bytes) -> bytes:
        """Decrypt. A failure is this row's alone, so it must not pass for an outage of the store."""
        if self.keys is None:
            raise StoreError(f"The store is encrypted. Set {SETTING}.")
        try:
            return self.keys.open(sealed)
        except ValueError as error:
            raise StoreError(f"A stored row cannot be read. {error}") from None
