"""Five agents to copy: `refund.py`, `weather.py`, `sales.py`, `payment.py` and `fulfilment.py`.

Their data is in `data.py`. `scripts/` stands in for a model when none is configured.
"""

from typing import Any

from stepwell.examples.scripts import (
    fulfilment_script,
    payment_script,
    refund_script,
    sales_script,
    weather_script,
)
from stepwell.examples.scripts.scenario import Scenario
from stepwell.testing import ModelRequest, ScriptedModel, fail

__all__ = ["DEMOS", "SCENARIOS", "Scenario", "scripted_model"]

SCENARIOS: dict[str, Scenario] = {
    script.SCENARIO.name: script.SCENARIO
    for script in (refund_script, weather_script, sales_script, payment_script)
}
"""Those that need only a user and a reviewer."""

DEMOS = SCENARIOS | {fulfilment_script.SCENARIO.name: fulfilment_script.SCENARIO}
"""With the one that also needs someone to play its payment gateway."""


def scripted_model() -> ScriptedModel:
    """One model for all of `SCENARIOS`, each on its default path."""

    def reply(request: ModelRequest) -> Any:
        opening = request.messages[request.purpose == "intake"]["content"]
        for scenario in SCENARIOS.values():
            if str(scenario.agent.instructions) in opening:
                return scenario.reply(request)
        return fail(400, "This scripted model knows only the example agents.")

    return ScriptedModel(reply, intake=reply)
