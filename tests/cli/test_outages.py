"""What the terminal shows of a model that fails."""

from stepwell import Model
from stepwell.cli import progress
from stepwell.testing import fail
from tests.helpers import agent


async def test_the_cause_shows_at_the_first_failure(cli, served, monkeypatch):
    monkeypatch.setattr(progress, "LOOK_SECONDS", 0.05)
    script = [fail(503, "First.", headers={"retry-after": "1"}), fail(503, "Second."), "Done."]
    async with served(agent(model=Model(retry_for=60)), model=script):
        ran = await cli("run", "a", "Go.", "--user", "u1")
    assert ran.exit_code == 0, ran.output
    assert ran.output.count("Trying again. Model scripted: The server answered 503: First.") == 1
    assert "Second." in ran.output and "The run waits for the model" in ran.output
