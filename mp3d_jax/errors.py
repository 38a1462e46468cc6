"""The one exception that users are meant to see."""


class Mp3dError(Exception):
    """Bad input or a missing resource. The message is one line: the cause, then the remedy."""
