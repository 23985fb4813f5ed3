"""The error for bad input, which every interface shows without a traceback."""


class InputError(Exception):
    """The user's input is wrong. The message gives the cause and the fix."""
