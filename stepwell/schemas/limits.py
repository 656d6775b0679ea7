"""The limits on sizes and counts. `docs/reference/limits.md` says what happens past those that users meet.

One that `loop` or `workflows` reads is a part of their rules, and so must not change for open runs.
"""

KB = 1024
MB = 1024 * KB

# What comes in

INPUT_BYTES = 256 * KB
USER_BYTES = 16 * KB
CALLER_CONTEXT_BYTES = 64 * KB
IMPORTED_BYTES = MB
IMPORTED_TURNS = 5000
FILE_BYTES = 20 * MB
FILES = 20
"""That one run takes in, from its user and its tools together."""
REQUEST_FILE_BYTES = 40 * MB
"""Of the images and PDFs in one request to a model."""
INLINE_FILE_BYTES = MB
"""Of the files that one request or signal carries itself, and so puts in history."""
RESULT_BYTES = 32 * MB
REPLY_BYTES = MB
REPLY_CALLS = 64
ARGUMENT_DEPTH = 64
SPEC_BYTES = MB
DECISION_BYTES = 256 * KB
INBOX_BYTES = 384 * KB
INBOX_MESSAGES = 100

STRUCTURE_BYTES = 64 * KB
"""Of a request, signal or update: all of its JSON but the strings."""

INLINE_RESULT_BYTES = 32 * KB
"""A longer tool result goes to the store, and history gets an excerpt."""

CONTEXT_BYTES = 6 * MB
"""A context is compacted at this size, however large the model's window."""

PAYLOAD_BYTES = 2 * MB - 128 * KB
"""Temporal's limit on one payload, less room for a codec's overhead."""

PAGE_BYTES = 512 * KB
"""How much goes in one query answer or one batch of events."""

# The state and the record of a run

FACTS = 100
STATE_ITEMS = 30
"""Of each other list in the state."""
EVIDENCE = 30
SETBACKS = 20
CALLS_REMEMBERED = 256
"""For telling that a call repeats an earlier one."""
ACTION_BYTES = 256 * KB
WRITES_COUNTED = 5000
RECENT_WRITES = 64
"""For telling that a reply repeats the writes before it."""
MESSAGE_IDS = 500
REFUSED_MESSAGES = 100
INTAKE_ITEMS = 10
PAST_PLAN_STEPS = 20
STATEMENTS_PER_CALL = 20
"""Of facts, of flags and of notes."""
CONTEXT_ENTRIES = 10_000
INHERITED_BYTES = 1200 * KB
EARLIER_RUNS = 20
CONVERSATION_FILES = 100
COPIED_BYTES, COPIED_ONCE_CARRIED_BYTES = 16 * KB, 4 * KB
"""How much of a conversation a turn copies into its history. More is carried by reference."""

# Reviews and sub-agents

CLOSED_REVIEWS = 200
RECEIPTS = 500
SHOWN_MESSAGE_CHARACTERS = 4000
"""Of the user's unread messages together, in one review."""
SNAPSHOT_BYTES = 16 * KB
RELATED_REVIEWS = 20
SPARE_APPROVALS = 20
"""How many a review holds beyond its quorums."""
OPEN_REVIEW_BYTES = MB + 256 * KB
SUB_AGENT_DEPTH = 3
CHILD_REVIEW_BYTES = 200 * KB
"""How much of a sub-agent's open reviews its parent is sent."""

TARGETS = 200
"""In one call, with the links, addresses and account numbers in its other arguments."""
TURNS_SEARCHED = 200
"""For the source of a target."""
UNMADE_WRITES = 20

# Long processes

REF_CHARACTERS = 256
CALLBACK_BYTES = MB
EARLY_CALLBACKS, EARLY_CALLBACK_BYTES = 20, 384 * KB
"""Of those sent to a run itself, while no call has returned their ref."""
PENDING_CALLS = 200
"""How many a run remembers, to tell a repeated or late callback."""
GROUP_WRITES = 200
"""Past this many, a run forgets those that it can have no need to undo."""
UNDO_RESULT_BYTES = 32 * KB
HANDOFFS = 6
REPLIES = 20
"""The latest interim replies, in the status and the result."""

# Staying within Temporal's limits

TASK_INPUT_BYTES = 2 * MB
"""The server terminates a run that schedules 4 MB in one workflow task."""
HANDOVER_BYTES = 900 * KB
"""A larger run continues as new through the store."""
SIGNALS_PER_EXECUTION = 1000
"""Temporal allows an execution 2,000 updates and 10,000 signals."""
PARENT_HISTORY_EVENTS, PARENT_HISTORY_BYTES = 40_000, 36 * MB
"""A run whose history reaches this while a sub-agent works cancels the sub-agent."""
HISTORY_EVENTS, HISTORY_BYTES = 45_000, 42 * MB
"""A run that has not been able to continue as new stops here."""
JOB_OFFERS = 300
"""How often a job is offered to workers that are too old for it. That takes about a day."""
SIGNAL_BYTES_PER_TASK = 64 * KB
"""How much one workflow task judges. More could trip the deadlock detector."""
RESENT_TO_TOOLS_BYTES = 16 * KB
"""A tool's job repeats at most this much of the context. Its worker asks for more by query."""

# Outside a run

KEY_CHARACTERS = 2000
"""Of a write's key, its lock, or what a limit is per."""
LIMIT_AMOUNT = 10**12
"""The store adds amounts up in millionths, in 64 bits."""
RUN_ID_BYTES = 255
NOTES = 1000
NOTE_CHARACTERS = 2000
UNSTORED_EVENT_BYTES = 32 * MB
HISTORY_FILE_BYTES = 256 * MB
HTTP_BODY_BYTES = 2 * MB
"""Room for the longest input, even if all of it is escaped."""
HTTP_FILES_BODY_BYTES = 30 * MB
"""For the routes that take files: room for the largest, in base64."""
UPLOADS_A_DAY = 200
"""By one user, through the HTTP API."""
CODEC_BODY_BYTES = 8 * MB
MODEL_BODY_BYTES = 8 * MB
"""Of a whole body, or one event. Escapes can make a reply six times as long on the wire."""
MODEL_STREAM_BYTES = 64 * MB
"""Each token of a stream comes in an event of some 300 bytes."""
