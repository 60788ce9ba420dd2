"""Telling a user's mistake from a fault of ours."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An argument, a text, a file or a model that cannot be used. The message says which, and why."""


class MissingLanguage(InputError):
    """`side` is `source_lang` or `target_lang`. A captioner can find the first by listening."""

    def __init__(self, side: str, advice: str) -> None:
        super().__init__(side, advice)
        self.side = side
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.side} is missing; {self.advice}"


@contextmanager
def at_place(place: object, *foreign: type[Exception]) -> Iterator[None]:
    """Say where a mistake is, as in `line 3`. `foreign` are the classes by which a library reports one."""
    mistakes: tuple[type[Exception], ...] = (InputError, *foreign)
    try:
        yield
    except mistakes as error:
        raise InputError(f"{place}: {error}") from None
