"""The exception for invalid input, and formatting for its messages."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that qcnb cannot use. The message names the location, the cause and the remedy."""


def format_list(items: Iterable[str], *, quote: str = '"', max_count: int = 12) -> str:
    """Join the first `max_count` of `items`, each in `quote`, and count the rest."""
    items = [f"{quote}{item}{quote}" for item in items]
    text = ", ".join(items[:max_count])
    return f"{text} and {len(items) - max_count} more" if len(items) > max_count else text
