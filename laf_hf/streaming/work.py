"""Decoding as generators that yield whenever they need a step of the engine, and two ways to run them."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Sentence
from laf_hf.source.punctuator import Reading

_BATCHES_SORTED = 8
_LONGEST_WAIT = 0.5  # seconds. On Windows, Ctrl-C cannot end a wait

Item = TypeVar("Item")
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


def decoding(sentence: Sentence, after_step: Callable[[int], None] | None = None) -> Work[None]:
    """Until the sentence waits for source, or has finished. `after_step` is told how many steps it has had."""
    steps = 0
    while sentence.read():
        yield sentence
        if sentence.awaited is not None:
            while not sentence.awaited.done():
                yield Replies([sentence.awaited])
            sentence.awaited = None
        elif after_step is not None:
            after_step(steps := steps + 1)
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
                    _wait_for_any(need)
                else:
                    engine.step()
        except StopIteration as done:
            return done.value


def run_together(engine: Engine, works: Iterable[Work[Result]]) -> Iterator[Result]:
    """Keep a batch of them in flight, and yield their results in order. An error is raised in its turn too."""
    return _in_order(engine, enumerate(_until_fault(works, lambda failing: failing)))


def run_sorted(engine: Engine, works: Iterable[tuple[int, Work[Result]]]) -> Iterator[Result]:
    """The same for works with their sizes. In each window the largest start first, which spares padding."""
    numbered = enumerate(_until_fault(works, lambda failing: (0, failing)))
    size = engine.backend.batch_size
    windows = iter(lambda: list(islice(numbered, size * _BATCHES_SORTED if size > 1 else 1)), [])
    by_size = (item for window in windows for item in sorted(window, key=lambda item: -item[1][0]))
    return _in_order(engine, ((place, work) for place, (_, work) in by_size))


def _in_order(engine: Engine, waiting: Iterator[tuple[int, Work[Result]]]) -> Iterator[Result]:
    """Starts them as they come, and yields their results by their places, which count from 0."""
    results = dict[int, Future[Result]]()
    due = 0
    running: list[_Running[Result]] = []
    while True:
        while len(running) < engine.backend.batch_size and (item := next(waiting, None)) is not None:
            place, work = item
            results[place] = Future()
            if (job := _Running(work, results[place])).advance():
                running.append(job)
            elif due in results and results[due].done():
                break  # or a long run of blank lines would pile up
        if not results:
            return
        if running and all(job.awaited for job in running):
            _wait_for_any(reply for job in running for reply in job.awaited)
        engine.step()
        running = [job for job in running if job.advance()]
        while due in results and results[due].done():
            yield results.pop(due).result()
            due += 1


@dataclass
class _Running(Generic[Result]):
    work: Work[Result]
    future: Future[Result]
    awaited: Collection[Future] = ()

    def advance(self) -> bool:
        """Let it go on until it needs something. If it ends instead, its result or its error goes to `future`."""
        try:
            while isinstance(need := next(self.work), Reading):
                pass
            self.awaited = need if isinstance(need, Replies) else ()
            return True
        except StopIteration as done:
            self.future.set_result(done.value)
        except Exception as error:
            self.future.set_exception(error)
        return False


def _wait_for_any(replies: Iterable[Future]) -> None:
    wait(set(replies), _LONGEST_WAIT, FIRST_COMPLETED)


def _until_fault(items: Iterable[Item], as_item: Callable[[Work[Any]], Item]) -> Iterator[Item]:
    """A fault in a file's later line must not cost the lines before it, so it becomes work that fails."""
    try:
        yield from items
    except (ValueError, OSError) as error:
        yield as_item(_failing(error))


def _failing(error: Exception) -> Work[Result]:
    yield from ()
    raise error
