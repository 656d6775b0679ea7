"""Pure readings of a trace: its time, one step of it, what broke, and where two part."""
