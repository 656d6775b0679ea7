"""The `stepwell` command.

Each module here that has `register(app)` adds one group of commands. They import what is slow to
load (`openai`, SQLAlchemy) inside the commands that need it.
"""

import typer

from stepwell.cli import (
    callbacks,
    cases,
    chat,
    console,
    decisions,
    demo,
    doctor,
    env_files,
    follow_ups,
    output,
    replay,
    runs,
    schedules,
    search,
    store,
    traces,
    worker,
    writes,
)


def build() -> typer.Typer:
    app = typer.Typer(
        name="stepwell",
        cls=env_files.WithEnvFile,
        help="A durable runtime for AI agents that touch real systems.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(output.prepare)
    for group in (
        demo,
        worker,
        console,
        runs,
        follow_ups,
        chat,
        schedules,
        decisions,
        callbacks,
        traces,
        replay,
        cases,
        search,
        store,
        writes,
        doctor,
    ):
        group.register(app)
    return app


def main() -> None:
    output.keep_temporal_off_stdout()
    build()(prog_name="stepwell")
