"""Decoding as generators that yield whenever they need a step of the engine, and two ways to run them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from typing import Protocol, TypeVar

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Sentence

Result = TypeVar("Result")
# It yields the sentence that needs a step, or None if it only lets others have their turn.
Work = Generator[Sentence | None, None, Result]


class Steps(Protocol):
    """An engine, or several that are stepped together."""

    def step(self) -> object: ...


def at_once(action: Callable[[], Result]) -> Work[Result]:
    """Work that needs no step, for an action that must run on the engine's thread."""
    yield from ()
    return action()


def decoding(sentence: Sentence) -> Work[None]:
    """Until the sentence waits for source, or has finished."""
    while sentence.read():
        yield sentence
    if sentence.error is not None:
        raise sentence.error


def run(engine: Steps, work: Work[Result]) -> Result:
    with closing(work):  # so that it learns of an interruption in the engine's step
        try:
            while True:
                next(work)
                engine.step()
        except StopIteration as done:
            return done.value


def run_together(engine: Engine, works: Iterable[Work[Result]]) -> Iterator[Result]:
    """Keep a batch of them in flight, and yield their results in order. An error is raised in its turn too."""
    waiting, results = iter(works), deque[Future[Result]]()
    running: list[tuple[Work[Result], Future[Result]]] = []
    while True:
        while len(running) < engine.backend.batch_size and (work := _next_work(waiting)) is not None:
            results.append(Future())
            if needs_step(work, results[-1]):
                running.append((work, results[-1]))
            elif results[0].done():
                break  # or a long run of blank lines would pile up
        if not results:
            return
        engine.step()
        running = [job for job in running if needs_step(*job)]
        while results and results[0].done():
            yield results.popleft().result()


def needs_step(work: Work[Result], future: Future[Result]) -> bool:
    """Let `work` go on until it needs the engine. If it ends instead, its result or its error goes to `future`."""
    try:
        next(work)
        return True
    except StopIteration as done:
        future.set_result(done.value)
    except Exception as error:
        future.set_exception(error)
    return False


def _next_work(waiting: Iterator[Work[Result]]) -> Work[Result] | None:
    """A fault in a file's later line must not cost the lines before it, so it becomes work that fails."""
    try:
        return next(waiting, None)
    except (ValueError, OSError) as error:
        return _failing(error)


def _failing(error: Exception) -> Work[Result]:
    yield from ()
    raise error
