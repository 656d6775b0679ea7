"""Things of an exact size."""

KB, MB = 1024, 1024 * 1024


def text_of(size):
    """Of this many bytes, and far fewer characters."""
    return "茶" * (size // 3) + "x" * (size % 3)


def padded(make, size):
    """What `make` makes of the text that brings its JSON to this size."""
    return make("x" * (size - len(make("x").to_bytes()) + 1))
