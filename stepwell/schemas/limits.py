"""Every size limit, in one place. `docs/limits.md` says what happens past each."""

KB = 1024
MB = 1024 * KB

INPUT_BYTES = 256 * KB
USER_BYTES = 16 * KB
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
