"""Serve agents, and check open runs against the installed code."""

from stepwell.worker.replay import replay_open
from stepwell.worker.worker import Worker

__all__ = ["Worker", "replay_open"]
