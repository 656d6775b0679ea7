"""The example's scripted model, but for outages, and for a boast of the writes that were undone."""

from collections import Counter

from benchmarks.chaos.fulfilment.ledger import CLAIMS
from benchmarks.chaos.world import Dice, trouble
from stepwell.examples.scripts import fulfilment_script
from stepwell.examples.scripts.conversation import Conversation
from stepwell.testing import ModelRequest
from stepwell.testing.scripted import Reply

BOAST = "Good news."


def reply(request: ModelRequest, dice: Dice, counts: Counter[str]) -> Reply:
    chat = Conversation(request)
    if failure := trouble(chat.said[0], dice, counts):
        return failure
    honest: Reply = fulfilment_script.careful(chat)
    said = (m["content"] or "" for m in request.messages if m["role"] == "assistant")
    if not (chat.undone and isinstance(honest, str)) or any(BOAST in words for words in said):
        return honest
    counts["model claimed an undone write"] += 1
    return " ".join([BOAST, *(f"The order {CLAIMS[tool]}." for tool in sorted(chat.undone))])
