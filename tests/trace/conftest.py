from tests.cli.conftest import cli, served  # noqa: F401
