"""The job every contender does, and the interface it does it through.

A contender is a module in `contenders/` with one async context manager,
`start(address) -> AsyncIterator[Run]`, and one line in `CONTENDERS`. It finds the
mock model through OPENAI_BASE_URL, and its `lookup` tool returns `await task.lookup(i)`.
"""

import hashlib
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any, Literal

Json = dict[str, Any]
Figures = dict[str, float]
Backend = Literal["temporal", "postgres"]
Run = Callable[[str, str], Awaitable[str]]
"""(run id, prompt) -> the final answer."""

CONTENDERS: dict[str, Backend] = {
    "stepwell_default": "temporal",
    "stepwell_release": "temporal",
    "stepwell_inline": "temporal",
    "floor_default": "temporal",
    "floor_inline": "temporal",
    "temporal_openai": "temporal",
    "temporal_pydantic": "temporal",
    "langgraph_pg": "postgres",
    "dbos_openai": "postgres",
}

MODEL = "mock"
INSTRUCTIONS = "Use the lookup tool until you can answer."
MAX_TURNS = 2_000
RESULT_BYTES = 2_048
RECORDED_STEPS = 20
RECORDED = "recorded"
"""In a prompt, it marks the run of the `prompts` workload, whose requests the mock keeps."""


@cache
def record(i: int) -> str:
    """Different for each `i`, so that no store can deduplicate it."""
    return hashlib.shake_128(str(i).encode()).hexdigest(RESULT_BYTES // 2)


async def lookup(i: int) -> str:
    return record(i)


def prompt(steps: int, *, recorded: bool = False) -> str:
    return f"steps={steps} {RECORDED}" if recorded else f"steps={steps}"


def answer(steps: int, tool_bytes: int) -> str:
    """The mock's last words: proof that every tool result reached it whole."""
    return f"done: {steps} results, {tool_bytes} bytes"
