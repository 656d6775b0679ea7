"""Commands on encrypted runs, with the keys and without."""

import base64
import json

from stepwell.encryption import SETTING
from stepwell.testing import call
from tests.helpers import SUPPORT, Shop, agent, eventually, handle_of, review_of, start

KEY, OTHER = (base64.b64encode(bytes([n]) * 32).decode() for n in range(2))


async def test_runs_and_files_are_read_with_the_keys_and_ask_for_them_otherwise(
    served, cli, monkeypatch, tmp_path
):
    monkeypatch.setenv(SETTING, KEY)
    billing, notices, file = Shop().agent(name="billing"), [], str(tmp_path / "run.json")
    parent = agent(billing.as_tool("Handles money."), notifiers=[notices.append])
    script = [call("billing", task="Pay."), call("refund", order_id="A1", amount=1), "Ok.", "Done."]
    async with served(parent, model=script) as client:
        run = await start(client, "Secret words.")
        review = await review_of(run)
        (tmp_path / "run.json").write_text((await handle_of(client, run).fetch_history()).to_json())
        assert "Secret words." in (await cli("trace", file)).stdout
        step = json.loads((await cli("trace", file, "--step", "1", "--json")).stdout)
        assert step["messages"] == (await run.step(1)).messages
        assert "2 replayed, 0 failed" in (await cli("replay", file, run.id)).stdout
        for keys in ("", OTHER):
            monkeypatch.setenv(SETTING, keys)
            for words in (("trace", file), ("replay", file), ("status", run.id)):
                refused = await cli(*words)
                assert (refused.exit_code, SETTING in refused.output) == (1, True)
        monkeypatch.setenv(SETTING, KEY)
        await run.approve(review.id, reviewer=SUPPORT)
        assert (await run.result()).actions[0].tool == "refund"
        await eventually(lambda: notices)
        assert (
            json.loads((await cli("sync", "--task-queue", client.task_queue, "--json")).stdout)[
                "failed"
            ]
            == {}
        )
