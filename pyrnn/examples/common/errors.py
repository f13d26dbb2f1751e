"""The failure that an example reports as a message, without a traceback."""


class ExampleError(Exception):
    """Something the user can put right. The message names the cause."""
