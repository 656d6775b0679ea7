"""Apart from its workflow, so that the sandbox does not rebuild the agent for every run."""

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.race import task

model = OpenAIChatModel(
    task.MODEL, provider=OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0))
)
agent = Agent(
    model, name="racer", instructions=task.INSTRUCTIONS, capabilities=[TemporalDurability()]
)


@agent.tool_plain
async def lookup(i: int) -> str:
    """Look up record i."""
    return await task.lookup(i)
