"""What the tests of long processes share."""

from decimal import Decimal

from pydantic import BaseModel

from stepwell import Context, Pending, ToolError, tool
from stepwell.testing import call
from tests.helpers import agent, eventually

RESERVE, SHIP = call("reserve", order_id="A1"), call("ship", order_id="A1")
CHARGE = call("charge", order_id="A1", amount=30)


class Payment(BaseModel):
    id: str
    note: str = ""


class Warehouse:
    """Reserves, charges and ships. `fails` maps a tool, or a tool and an order, to what it raises."""

    def __init__(self, *, pending=False, fails=None, refund=None, **charge_options):
        self.log, self.fails, self.keys = [], dict(fails or {}), []

        def release(order_id):
            self.do("release", order_id)

        def refund_charge(order_id, result):
            self.do("refund", order_id, result.id)

        @tool(risk="write", undo=release, claims=["reserved"])
        def reserve(order_id: str) -> str:
            self.do("reserve", order_id)
            return "Reserved."

        options = {"risk": "write", "undo": refund or refund_charge, "claims": ["charged"]}

        @tool(**options | charge_options)
        def charge(ctx: Context, order_id: str, amount: Decimal) -> Payment | Pending:
            self.keys.append(ctx.idempotency_key)
            self.do("charge", order_id)
            if pending:
                return Pending(f"pay-{len(self.keys)}", expires_after=3600)
            return Payment(id=f"p{len(self.keys)}")

        @tool(risk="write")
        def ship(order_id: str) -> str:
            self.do("ship", order_id)
            return "Shipped."

        self.tools = (reserve, charge, ship)

    def do(self, name, order_id, *more):
        if error := self.fails.get(name) or self.fails.get((name, order_id)):
            raise error
        self.log.append(" ".join([name, order_id, *more]))

    def agent(self, *more, **options):
        return agent(*self.tools, *more, **options)

    def atomic(self, *more, **options):
        return self.agent(*more, atomic=[self.tools], **options)


def no_carrier(**more):
    return {"ship": ToolError("No carrier."), **more}


async def wait_of(run, kind):
    """The run's wait of this kind. A callback's counts once the store leads to it."""

    async def found():
        trace = await run.trace()
        kinds = [event.type for event in trace.events]
        ready = kinds.count("call_pending") == kinds.count("callback_expected")
        return next((wait for wait in trace.waits if wait.kind == kind and ready), None)

    return await eventually(found)


def made(result):
    return [action.tool + " (undone)" * action.undone for action in result.actions]
