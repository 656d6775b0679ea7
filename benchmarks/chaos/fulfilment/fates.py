"""What is to go wrong with each order, beside the faults that strike them all."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

WEBHOOKS = ("prompt", "early", "late", "double", "conflicting", "missing")
STEPS = ("ships", "ships", "no carrier", "no carrier", "no carrier", "declined")
UNDOS = ("works", "refused", "unclear")
INTERRUPTIONS = ("none", "none", "cancel", "terminate", "reset", "reset once ended")


@dataclass(frozen=True)
class Fate:
    order: str
    webhook: str
    steps: str
    undo: str
    interruption: str

    @property
    def customer(self) -> str:
        return customer_of(self.order)


def customer_of(order: str) -> str:
    """Each order has its own, which leads from a recovery run or an undo run to its order."""
    return f"buyer-{order}"


def fates(orders: int, seed: int) -> list[Fate]:
    """Dealt from shuffled decks, so that six orders have each misfortune at least once."""
    chance = random.Random(f"{seed} fates")

    def dealt(deck: Sequence[str]) -> list[str]:
        return [
            card for _ in range(0, orders, len(deck)) for card in chance.sample(deck, len(deck))
        ]

    hands = zip(*map(dealt, (WEBHOOKS, STEPS, UNDOS, INTERRUPTIONS)), strict=False)
    return [Fate(f"F{n:04}", *hand) for n, hand in zip(range(orders), hands, strict=False)]
