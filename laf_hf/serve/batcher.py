"""Continuous batching: one thread steps one engine for all streams."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from laf_hf.decoding.engine import Engine
from laf_hf.talk import Result, Work

_Job = tuple[Work[Any], Future]
# A step that takes in new words runs the encoder too. Sparing most steps that lets a sentence's long end out sooner.
_STEPS_IN_A_ROW = 6


class Batcher:
    """Only its thread touches the engine, the talks and the tokenizer. Work joins and leaves between steps."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._arrivals: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, name="laf-batcher", daemon=True)

    def __enter__(self) -> "Batcher":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._arrivals.put(None)
        self._thread.join()

    def submit(self, work: Work[Result]) -> Future[Result]:
        """Cancelling the future stops the work before its next step."""
        future: Future[Result] = Future()
        self._arrivals.put((work, future))
        return future

    def _serve(self) -> None:
        jobs: list[_Job] = []
        while True:
            for _ in range(self._arrivals.qsize() or not jobs):  # with nothing to do, wait for one
                if (job := self._arrivals.get()) is None:
                    return
                jobs.append(job)
            for _ in range(_STEPS_IN_A_ROW):
                jobs = self._step(jobs)

    def _step(self, jobs: list[_Job]) -> list[_Job]:
        """Returns the jobs that go on."""
        if jobs := [job for job in jobs if _needs_step(*job)]:
            try:
                self.engine.step()
            except Exception as error:  # such as a lack of memory. The streams that were idle can go on
                for work, future in jobs:
                    work.close()
                    with suppress(InvalidStateError):
                        future.set_exception(RuntimeError(f"a decoding step failed with {type(error).__name__}"))
                return []
        return jobs


def _needs_step(work: Work[Any], future: Future) -> bool:
    if future.cancelled():
        work.close()
        return False
    with suppress(InvalidStateError):  # it may be cancelled at any moment
        try:
            next(work)
            return True
        except StopIteration as done:
            future.set_result(done.value)
        except Exception as error:
            future.set_exception(error)
    return False
