"""The metric instruments. Every attribute's value comes from an agent's definition or a closed set."""

import asyncio
import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from opentelemetry.metrics import Histogram, Meter

from stepwell.store import Store, StoreError, lists

log = logging.getLogger("stepwell")

OTHER = "_OTHER"
"""In place of a tool name that the model made up."""

POLL_SECONDS = 5.0

_CALLS = [0.01 * 2**n for n in range(14)]
_WAITS = [0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 14_400, 86_400, 259_200, 604_800]
_STEPS = [1, 2, 3, 5, 8, 13, 20, 50, 100, 200, 500, 1000]


class Meters:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, about: str, bounds: Sequence[float]) -> Histogram:
            return meter.create_histogram(
                name, unit, about, explicit_bucket_boundaries_advisory=bounds
            )

        count, gauge = meter.create_counter, meter.create_gauge
        self.runs = count("stepwell.runs", "{run}", "Runs that ended")
        self.run_steps = histogram("stepwell.run.steps", "{step}", "Steps that a run took", _STEPS)
        self.run_time = histogram("gen_ai.invoke_agent.duration", "s", "A run's length", _WAITS)
        self.model_time = histogram("gen_ai.client.inference.duration", "s", "A model call", _CALLS)
        self.tool_time = histogram("gen_ai.execute_tool.duration", "s", "A tool call", _CALLS)
        usage = "gen_ai.client.inference.usage"
        self.input_tokens = count(f"{usage}.input_tokens", "{token}", "Tokens sent to models")
        self.output_tokens = count(f"{usage}.output_tokens", "{token}", "Tokens that models wrote")
        self.cost = count("stepwell.cost", "{USD}", "What model calls cost")
        self.calls = count("stepwell.calls", "{call}", "Calls that were settled")
        self.denials = count("stepwell.denials", "{call}", "Calls that were denied")
        self.actions = count("stepwell.actions", "{action}", "Writes that happened")
        self.firings = count("stepwell.guardrail.firings", "{firing}", "Guardrails that fired")
        self.review_wait = histogram("stepwell.review.wait", "s", "A closed review's wait", _WAITS)
        self.wait_time = histogram("stepwell.wait.duration", "s", "A wait that has ended", _WAITS)
        self.callbacks = count("stepwell.callbacks", "{callback}", "Callbacks that reached a run")
        self.undos = count("stepwell.undos", "{action}", "Writes that were undone, or left")
        self.handoffs = count("stepwell.handoffs", "{handoff}", "Conversations passed on")
        self._open = gauge("stepwell.reviews.open", "{review}", "Open reviews in the store")
        self._oldest = gauge("stepwell.reviews.oldest", "s", "The oldest open review's wait")

    async def follow_reviews(self, store: Store, agents: Sequence[str]) -> None:
        """Keep the gauges of open reviews current, from the store, since a review outlives workers."""
        while True:
            try:
                found = await lists.backlogs(store.database, agents)
            except StoreError as error:
                log.debug("Open reviews could not be counted. %s", error)
            else:
                now = datetime.now(UTC)
                for agent in agents:
                    count, since = found.get(agent, (0, now))
                    labels = {"gen_ai.agent.name": agent}
                    self._open.set(count, labels)
                    self._oldest.set(max((now - since).total_seconds(), 0.0), labels)
            await asyncio.sleep(POLL_SECONDS)
