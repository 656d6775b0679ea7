"""How content is written to, and read from, the `body` columns. Nothing else looks inside one."""

import json
from datetime import datetime

from pydantic_core import PydanticSerializationError

from stepwell.schemas.base import Wire, clean
from stepwell.schemas.calls import LateCommit
from stepwell.schemas.events import EVENT, Event
from stepwell.schemas.notes import Note
from stepwell.schemas.reviews import PendingReview
from stepwell.schemas.tokens import Batch


class Codec:
    def encode(self, value: Wire) -> str:
        """JSON, which escapes U+0000. A lone surrogate, which it cannot hold, becomes U+FFFD."""
        try:
            return value.to_bytes().decode()
        except PydanticSerializationError:
            plain = value.model_dump(exclude_none=True)
            return clean(json.dumps(plain, ensure_ascii=False, default=datetime.isoformat))

    def event(self, body: str) -> Event:
        return EVENT.validate_json(body)

    def review(self, body: str) -> PendingReview:
        return PendingReview.model_validate_json(body)

    def late_commit(self, body: str) -> LateCommit:
        return LateCommit.model_validate_json(body)

    def note(self, body: str) -> Note:
        return Note.model_validate_json(body)

    def batch(self, body: str) -> Batch:
        return Batch.model_validate_json(body)

    def same_event(self, one: str, other: str) -> bool:
        """Two versions of Stepwell may spell one event differently."""
        return one == other or self.event(one) == self.event(other)

    def encode_blob(self, data: bytes) -> bytes:
        return data

    def blob(self, body: bytes) -> bytes:
        return body
