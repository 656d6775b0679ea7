"""Serve agents."""

from stepwell.worker.worker import Worker

__all__ = ["Worker"]
