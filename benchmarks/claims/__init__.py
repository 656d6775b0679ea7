"""How often `claims=True` is wrong, on a real model."""
