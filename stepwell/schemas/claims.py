"""What an answer says of writes, as a model has read it."""

from typing import Literal

from stepwell.schemas.base import Wire

Says = Literal["made", "not_made", "under_way", "promised"]


class ClaimableTool(Wire):
    """What the reader is told of a write tool."""

    name: str
    description: str


class ReadClaim(Wire):
    """One thing that an answer says of one write."""

    tool: str
    says: Says
    quote: str = ""
    target: str | None = None
    amount: str | None = None

    def __str__(self) -> str:
        return " ".join(filter(None, [self.tool, self.says, self.target, self.amount]))
