"""Continuous batching: one thread steps the engines for all streams."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from laf_hf.decoding.engine import Engine
from laf_hf.talk.work import Result, Work, needs_step

_Job = tuple[Work[Any], Future]
# A step that takes in new words runs the encoder too. Sparing most steps that lets a sentence's long end out sooner.
_STEPS_IN_A_ROW = 6
_NOT_RUNNING = "streams work only inside the `async with` block of their AsyncTranslator"


class Batcher:
    """Only its thread touches the engine, the talks and the tokenizer. Work joins and leaves between steps.

    Attributes:
        engines: The first, and one for each further target language.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine, self.engines = engine, [engine]
        self._arrivals: SimpleQueue[_Job | None] = SimpleQueue()  # None stops the thread
        self._is_running = False

    def __enter__(self) -> "Batcher":
        if self._is_running:
            raise RuntimeError("the engine is running already")
        self._is_running, self._thread = True, Thread(target=self._serve, name="laf-batcher", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        self._arrivals.put(None)
        self._thread.join()
        while not self._arrivals.empty():
            _fail(self._arrivals.get(), RuntimeError(_NOT_RUNNING))

    def submit(self, work: Work[Result]) -> Future[Result]:
        """Cancelling the future stops the work before its next step."""
        future: Future[Result] = Future()
        if self._is_running:
            self._arrivals.put((work, future))
        else:
            _fail((work, future), RuntimeError(_NOT_RUNNING))
        return future

    def _serve(self) -> None:
        jobs: list[_Job] = []
        while self._admit(jobs):
            for _ in range(_STEPS_IN_A_ROW):
                jobs = self._step(jobs)
        for job in jobs:
            _fail(job, RuntimeError(_NOT_RUNNING))

    def _admit(self, jobs: list[_Job]) -> bool:
        """Add the work that has arrived, and wait for some if there is nothing to do. Returns False to stop."""
        count = self._arrivals.qsize()
        if not jobs:
            count = max(1, count)
        for _ in range(count):
            if (job := self._arrivals.get()) is None:
                return False
            jobs.append(job)
        return True

    def _step(self, jobs: list[_Job]) -> list[_Job]:
        """Returns the jobs that go on."""
        if jobs := [job for job in jobs if _goes_on(*job)]:
            try:
                for engine in self.engines:
                    engine.step()
            except Exception as error:  # such as a lack of memory. The streams that were idle can go on
                failure = RuntimeError(f"a decoding step failed with {type(error).__name__}")
                failure.__cause__ = error
                for job in jobs:
                    _fail(job, failure)
                return []
        return jobs


def _goes_on(work: Work[Any], future: Future) -> bool:
    if future.cancelled():
        work.close()
        return False
    with suppress(InvalidStateError):  # it may be cancelled at any moment
        return needs_step(work, future)
    return False


def _fail(job: _Job | None, error: Exception) -> None:
    if job is not None:
        job[0].close()
        with suppress(InvalidStateError):
            job[1].set_exception(error)
