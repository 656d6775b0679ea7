"""Parses what the reader of claims has answered."""

from pydantic import Field

from stepwell.schemas import events as ev
from stepwell.schemas.base import Wire, clip
from stepwell.schemas.claims import ReadClaim, Says
from stepwell.schemas.jobs import Reply, ToRead

MOST_CLAIMS = 100

SAYS: dict[str, Says | None] = {
    "done": "made",
    "not_done": "not_made",
    "in_progress": "under_way",
    "will_be_done": "promised",
    "possible": None,
}
"""By the reader's word. The last gives a small model somewhere to put what is no claim."""


class _Item(Wire):
    tool: str
    says: str
    quote: str | None = None
    target: str | int | None = None
    amount: str | int | float | None = None


class _Answer(Wire):
    claims: list[_Item] = Field(max_length=MOST_CLAIMS)


def parsed(reply: Reply, asked: ToRead) -> ev.ClaimsRead:
    """Raises ValueError unless all of it can be understood. What is skipped might be the lie."""
    items = _Answer.model_validate_json(reply.text or "").claims
    names = {tool.name for tool in asked.tools}
    if reply.finish != "stop" or any(i.says not in SAYS or i.tool not in names for i in items):
        raise ValueError("The reading cannot be understood.")
    return ev.ClaimsRead(
        claims=[
            ReadClaim(
                tool=item.tool,
                says=says,
                quote=clip(item.quote or "", 1000),
                target=clip(str(item.target or ""), 200) or None,
                amount=clip(str(item.amount or ""), 200) or None,
            )
            for item in items
            if (says := SAYS[item.says])
        ]
    )
