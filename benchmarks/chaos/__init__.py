"""Refund runs under faults, on loopback, judged by the gateway's own ledger."""
