"""Apart from its workflow, so that the sandbox does not rebuild the agent for every run."""

from openai import AsyncOpenAI
from pydantic_ai import Agent, DeferredToolRequests, RunContext
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.compare import shop
from benchmarks.compare.task import GUARDED, INSTRUCTIONS, MODEL

if GUARDED:
    from benchmarks.compare.contenders import guards


async def ask(ctx: RunContext[str], requests: DeferredToolRequests, token: str) -> None:
    await shop.request_review(ctx.deps, f"{requests.approvals[0].tool_call_id} {token}")


agent = Agent(
    OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0))),
    name="support",
    instructions=INSTRUCTIONS,
    deps_type=str,
    tools=[shop.get_order],
    capabilities=[HandleDeferredToolCalls(handler=ask), TemporalDurability()],
)


@agent.tool(requires_approval=True)
async def refund(ctx: RunContext[str], order_id: str, amount: str) -> str:
    """Refund an order."""
    if GUARDED:
        return await guards.refund_once(order_id, amount)
    # Its guide says to look again before a late approval is applied.
    if (await shop.get_order(order_id))["status"] != "delivered":
        return "The order can no longer be refunded."
    return await shop.refund(order_id, amount, key=f"{ctx.deps}-{ctx.tool_call_id}")
