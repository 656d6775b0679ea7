"""Test agents on a real Temporal server, against a scripted model.

For the pytest fixtures, put `pytest_plugins = ["stepwell.testing.fixtures"]` in `conftest.py`.
"""

from stepwell.testing.scripted import ModelRequest, ScriptedModel, call, fail
from stepwell.testing.serving import serve
from stepwell.worker.local_server import LocalServer

__all__ = ["LocalServer", "ModelRequest", "ScriptedModel", "call", "fail", "serve"]
