"""The one error that users see."""


class TocsinError(Exception):
    """Something the user can put right. The text is one line: where, what, and what to do."""
