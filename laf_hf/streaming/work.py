"""Decoding as generators that yield whenever they need a step of the engine, and how to run one."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from typing import Protocol, TypeVar

from laf_hf.decoding.sentence import Sentence
from laf_hf.source.punctuator import Reading

_LONGEST_WAIT = 0.5  # seconds. On Windows, Ctrl-C cannot end a wait

Result = TypeVar("Result")


class Replies(frozenset[Future]):
    """Requests to a model's server. Work can go on once any of them is done, and may be tried sooner."""


# Work yields the sentence that needs a step, the replies that it waits for, or None to let others have their turn.
# It also yields a pass that it is about to ask of a punctuator, and makes that itself unless its runner has.
Need = Sentence | Replies | Reading | None
Work = Generator[Need, None, Result]


class Stopped(Exception):
    """Work was given up, because nobody could wait for it."""


class Stepped(Protocol):
    """An engine, or several that are stepped together."""

    def step(self) -> object: ...


def at_once(action: Callable[[], Result]) -> Work[Result]:
    """Work that needs no step, for an action that must run on the engine's thread."""
    yield from ()
    return action()


def decoding(sentence: Sentence, look: Callable[[], None] | None = None) -> Work[None]:
    """Until the sentence waits for source, or has finished. While it is finishing, `look` is called now and then."""
    while sentence.read():
        yield sentence
        if sentence.awaited is not None:
            while not sentence.awaited.done():
                yield Replies([sentence.awaited])
            sentence.awaited = None
        elif look is not None and sentence.is_finishing and not sentence.goes_on_unwatched:
            look()
    if sentence.error is not None:
        raise sentence.error


def side_by_side(works: Sequence[Work[Result]]) -> Work[list[Result]]:
    """In turn, except that the next goes on while one waits for a server. So their requests are in flight together."""
    if len(works) == 1:
        return [(yield from works[0])]
    results: dict[Work[Result], Result] = {}
    with ExitStack() as stack:
        for work in works:
            stack.callback(work.close)
        while running := [work for work in works if work not in results]:
            awaited: set[Future] = set()
            for work in running:
                try:
                    while not isinstance(need := next(work), Replies):
                        yield need
                    awaited |= need
                except StopIteration as done:
                    results[work] = done.value
            if awaited:
                yield Replies(awaited)
    return [results[work] for work in works]


def until(stops: Callable[[], bool], work: Work[Result]) -> Work[Result]:
    """Raises `Stopped` if it `stops` before the work's end."""
    with closing(work):
        while not stops():
            try:
                yield next(work)
            except StopIteration as done:
                return done.value
    raise Stopped


def run(engine: Stepped, work: Work[Result]) -> Result:
    with closing(work):  # so that it learns of an interruption in the engine's step
        try:
            while True:
                if isinstance(need := next(work), Replies):
                    wait_for_any(need)
                else:
                    engine.step()
        except StopIteration as done:
            return done.value


def wait_for_any(replies: Iterable[Future]) -> None:
    wait(set(replies), _LONGEST_WAIT, FIRST_COMPLETED)
