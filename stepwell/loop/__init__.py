"""The rules of a run: plain functions over plain data, with no Temporal and no I/O.

`moves.next_move` says what to do next. The other modules turn what came of a move into events,
and `fold.apply` is the only code that changes a run.

A rule that yields events relies on each being applied before it is resumed.
"""
