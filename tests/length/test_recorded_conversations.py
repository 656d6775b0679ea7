"""Recorded GPT-4o conversations from tau-bench, if `TAU_BENCH_FILE` names them."""

import os
from pathlib import Path

import pytest

from benchmarks.conversations import replay

FILE = os.environ.get("TAU_BENCH_FILE")


@pytest.mark.skipif(not FILE, reason="TAU_BENCH_FILE is not set")
@pytest.mark.timeout(400)
@pytest.mark.parametrize("approve", [True, False])
async def test_they_replay_with_the_same_calls_and_answers(temporal_server, tmp_path, approve):
    """Every second is approved, and every fourth rejected. The benchmark does both with all."""
    chosen = tmp_path / "conversations.jsonl"
    chosen.write_bytes(b"\n".join(Path(FILE).read_bytes().splitlines()[:: 2 if approve else 4]))
    played = await replay(chosen, temporal_server, approve)
    assert played.problems == []
    assert played.counts["reviews"] > 0
    assert played.counts["writes"] == (played.counts["reviews"] if approve else 0)
