"""The base of the errors that reach a caller, low enough for every layer to raise."""


class StepwellError(Exception):
    """Its message says what failed and what to do."""
