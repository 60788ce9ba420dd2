"""Many works in flight at once, with their results in order."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from threading import Event
from typing import Any, Generic, NamedTuple, TypeVar

from laf_hf.backends.runtime import Runtime
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Sentence
from laf_hf.streaming.work import Need, Replies, Result, Work, until, wait_for_any

_BATCHES_SORTED = 8

Item = TypeVar("Item")


class Job(NamedTuple):
    """Work that any engine of a model can do, and about how much it is."""

    size: int
    start: Callable[[Engine], Work[Any]]


def run_together(engine: Engine, works: Iterable[Work[Result]]) -> Iterator[Result]:
    """Keep a batch of them in flight, and yield their results in order. An error is raised in its turn too."""
    return _results(_in_order(engine, enumerate(_until_fault(works, lambda failing: failing))))


def run_sorted(runtime: Runtime, jobs: Iterable[Job], may_use_threads: bool) -> Iterator[Any]:
    """The same for jobs. In each window the largest start first, which spares padding."""
    engine = Engine(runtime.backend())
    size = engine.backend.batch_size
    numbered = enumerate(_until_fault(jobs, lambda failing: Job(0, lambda _: failing)))
    windows = iter(lambda: list(islice(numbered, size * _BATCHES_SORTED if size > 1 else 1)), [])
    first = next(windows, [])
    by_size = (sorted(window, key=lambda item: -item[1].size) for window in chain([first], windows))
    if may_use_threads and len(first) > size and (pair := list(map(Engine, runtime.backend_pair()))):
        for window in by_size:
            yield from _results(_in_two_batches(pair, window))
    else:
        works = ((place, job.start(engine)) for window in by_size for place, job in window)
        yield from _results(_in_order(engine, works))


def _results(outcomes: Iterable[Future[Result]]) -> Iterator[Result]:
    return (outcome.result() for outcome in outcomes)


def _in_two_batches(engines: Sequence[Engine], window: Sequence[tuple[int, Job]]) -> list[Future]:
    """The outcomes by their places. While Python deals with one batch, the other's pass goes on.

    The jobs are dealt out beforehand, and not to whichever is free, so that each run has the same batches and rounds
    its numbers alike.
    """
    stopped = Event()

    def finish(side: int) -> dict[int, Future]:
        share = window[side::2]
        works = (until(stopped.is_set, job.start(engines[side])) for _, job in share)
        return dict(zip((place for place, _ in share), _in_order(engines[side], enumerate(works)), strict=True))

    with ThreadPoolExecutor(1, "laf-batch") as pool:
        try:
            other = pool.submit(finish, 1)
            done = finish(0) | other.result()
        finally:
            stopped.set()  # so that Ctrl-C need not wait for the other's jobs
    return [done[place] for place in sorted(done)]


def _in_order(engine: Engine, waiting: Iterator[tuple[int, Work[Result]]]) -> Iterator[Future[Result]]:
    """Starts them as they come, and yields their outcomes by their places, which count from 0."""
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
            wait_for_any(reply for job in running for reply in job.awaited)
        engine.step()
        running = [job for job in running if job.advance()]
        while due in results and results[due].done():
            yield results.pop(due)
            due += 1


@dataclass
class _Running(Generic[Result]):
    work: Work[Result]
    future: Future[Result]
    need: Need = None

    @property
    def awaited(self) -> Collection[Future]:
        return self.need if isinstance(self.need, Replies) else ()

    def advance(self) -> bool:
        """Let it go on until it needs something. If it ends instead, its result or its error goes to `future`."""
        if isinstance(self.need, Sentence) and self.need.goes_on_unwatched:
            return True
        try:
            # Nobody waits for a turn here, and a step that it sat out would have a place less.
            self.need = next(self.work)
            while not isinstance(self.need, Sentence | Replies):
                self.need = next(self.work)
            return True
        except StopIteration as done:
            self.future.set_result(done.value)
        except Exception as error:
            self.future.set_exception(error)
        return False


def _until_fault(items: Iterable[Item], as_item: Callable[[Work[Any]], Item]) -> Iterator[Item]:
    """A fault in a file's later line must not cost the lines before it, so it becomes work that fails."""
    try:
        yield from items
    except (ValueError, OSError) as error:
        yield as_item(_failing(error))


def _failing(error: Exception) -> Work[Result]:
    yield from ()
    raise error
