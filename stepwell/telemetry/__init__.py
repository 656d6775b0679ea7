"""OpenTelemetry spans and metrics, and the ids in log lines. Importing this loads none of it."""

from stepwell.telemetry.logs import JsonFormatter, RunIds

__all__ = ["JsonFormatter", "RunIds"]
