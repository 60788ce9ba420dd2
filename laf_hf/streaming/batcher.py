"""Continuous batching: one thread steps the engines for all streams."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic, sleep, thread_time
from typing import Any

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Sentence
from laf_hf.source.punctuator import Reading, read_together
from laf_hf.streaming.work import Replies, Result, Work

# A step that takes in new words runs the encoder too. Sparing most steps that lets a sentence's long end out sooner.
_STEPS_IN_A_ROW = 16
_SECONDS_IN_A_ROW = 0.12
# Costly work sits out rounds in proportion, so that another stream's many small steps are not each held up by it.
_FREE_TOKENS = 64
_TOKENS_A_ROUND = 16
_SECONDS_A_ROUND = 0.01
# Work that needs no step drops the GIL for microseconds at a time, in `regex`. Each drop restarts the wait of the event
# loop, which wakes too late to take it, so that no message would get in or out. A real sleep hands it over.
_REST_SECONDS = 0.0001
_SECONDS_BETWEEN_RESTS = 0.002
_LONGEST_SLEEP = 0.05  # seconds. Work that waits for a server may be cancelled, or told to stop
_NOT_RUNNING = "streams work only inside the `async with` block of their AsyncTranslator"


@dataclass(eq=False)
class _Job:
    """Work, what it waits for, and the rounds until its sentence gets a step."""

    work: Work[Any]
    future: Future
    sentence: Sentence | None = None
    replies: Replies | None = None
    reading: Reading | None = None
    rounds_off: int = 0

    def advance(self) -> bool:
        """Run it until it needs the engine. Returns False once its result or its error is in `future`."""
        started = thread_time()
        try:
            need = next(self.work)
        except StopIteration as done:
            with suppress(InvalidStateError):  # it may be cancelled at any moment
                self.future.set_result(done.value)
            return False
        except Exception as error:
            self.fail(error)
            return False
        self.sentence = need if isinstance(need, Sentence) else None
        self.replies = need if isinstance(need, Replies) else None
        self.reading = need if isinstance(need, Reading) else None
        tokens = max(0, self.sentence.step_tokens - _FREE_TOKENS) if self.sentence else 0
        self.rounds_off = 1 + tokens // _TOKENS_A_ROUND + int((thread_time() - started) / _SECONDS_A_ROUND)
        return True

    def fail(self, error: Exception) -> None:
        self.work.close()
        with suppress(InvalidStateError):
            self.future.set_exception(error)


class Batcher:
    """Only its thread touches the engine, the talks and the tokenizer. Work joins and leaves between steps.

    Attributes:
        engines: The first, and one for each further target language.
        jobs: How many pieces of work it has in hand.
    """

    def __init__(self, engine: Engine, *others: Engine) -> None:
        self.engine = engine
        self.engines = [engine, *others]
        self.jobs = 0
        self._arrivals: SimpleQueue[_Job | Future | None] = SimpleQueue()  # a future is a reply; None stops the thread
        self._sleeping: dict[Future, _Job] = {}  # by the replies that it waits for
        self._next_look = 0.0
        self._is_running = False

    def __enter__(self) -> "Batcher":
        if self._is_running:
            raise RuntimeError("the engine is running already")
        self._is_running = True
        self._thread = Thread(target=self._serve, name="laf-batcher", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_running = False
        self._arrivals.put(None)
        self._thread.join()
        while not self._arrivals.empty():
            if isinstance(job := self._arrivals.get(), _Job):
                job.fail(RuntimeError(_NOT_RUNNING))

    def submit(self, work: Work[Result]) -> Future[Result]:
        """Cancelling the future stops the work before its next step."""
        job = _Job(work, Future())
        if self._is_running:
            self._arrivals.put(job)
        else:
            job.fail(RuntimeError(_NOT_RUNNING))
        return job.future

    def _serve(self) -> None:
        jobs: list[_Job] = []
        rested = monotonic()
        while self._admit(jobs):
            if monotonic() > rested + _SECONDS_BETWEEN_RESTS:
                sleep(_REST_SECONDS)
                rested = monotonic()
            deadline = monotonic() + _SECONDS_IN_A_ROW
            for _ in range(_STEPS_IN_A_ROW):
                if not (jobs := self._round(jobs)) or monotonic() > deadline:
                    break
        for job in {*jobs, *self._sleeping.values()}:
            job.fail(RuntimeError(_NOT_RUNNING))
        self._sleeping.clear()

    def _admit(self, jobs: list[_Job]) -> bool:
        """Add the work that has arrived, and wait for some if there is nothing to do. Returns False to stop."""
        count = self._arrivals.qsize()
        if not jobs:
            self.jobs = len(self._sleeping)
            count = max(1, count)
        with suppress(Empty):
            for _ in range(count):
                if (arrival := self._arrivals.get(timeout=_LONGEST_SLEEP if self._sleeping else None)) is None:
                    return False
                jobs += [arrival] if isinstance(arrival, _Job) else self._woken(arrival)
        if self._sleeping and monotonic() > self._next_look:
            self._next_look = monotonic() + _LONGEST_SLEEP
            for job in set(self._sleeping.values()):
                jobs += self._woken(next(iter(job.replies or ())))
        return True

    def _woken(self, reply: Future) -> list[_Job]:
        """The job that sleeps until this reply, if it still does."""
        if (job := self._sleeping.get(reply)) is None:
            return []
        for other in job.replies or ():
            del self._sleeping[other]
        job.rounds_off = 0
        return [job]

    def _goes_on(self, job: _Job) -> bool:
        """Whether it needs more rounds now. One that waits for a server is put to sleep."""
        if job.future.cancelled():
            job.work.close()
            return False
        if job.rounds_off > 0:
            return True
        watched = job.replies or Replies()
        if not job.advance():
            return False
        for reply in job.replies or ():
            self._sleeping[reply] = job
            if reply not in watched or reply.done():
                reply.add_done_callback(self._arrivals.put)
        return job.replies is None

    def _round(self, jobs: list[_Job]) -> list[_Job]:
        """Advance the jobs that have had their step, and give one to those whose turn it is. Returns who goes on."""
        self.jobs = len(jobs) + len(self._sleeping)
        jobs = [job for job in jobs if self._goes_on(job)]
        if readers := {job: job.reading for job in jobs if job.reading}:
            with suppress(Exception):  # each then makes its own pass, and only the one at fault fails
                read_together(list(readers.values()))
            for job in readers:
                job.rounds_off = 0
            jobs = [job for job in jobs if job not in readers or self._goes_on(job)]
        rounds = min((job.rounds_off for job in jobs), default=0)  # those in which nobody would run take no time
        for job in jobs:
            job.rounds_off -= rounds
        put_off = {job.sentence for job in jobs if job.sentence and job.rounds_off > 0}
        if any(job.sentence and not job.rounds_off for job in jobs):
            try:
                for engine in self.engines:
                    engine.step(put_off)
            except Exception as error:  # such as a lack of memory. The streams that were idle can go on
                failure = RuntimeError(f"a decoding step failed with {type(error).__name__}")
                failure.__cause__ = error
                for job in jobs:
                    job.fail(failure)
                return []
        return jobs
