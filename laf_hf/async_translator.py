"""Many live streams on one engine, for `asyncio` programs."""

import asyncio
import weakref
from typing import Any

from laf_hf.policies.selection import PolicyChoice
from laf_hf.talk.batcher import Batcher
from laf_hf.talk.notices import Notice
from laf_hf.talk.options import SENTENCE_PAUSE, Options
from laf_hf.talk.talk import Talk, Word
from laf_hf.talk.work import Result, Work, at_once
from laf_hf.text.glossary_files import Terms, as_glossary
from laf_hf.text.words import join_words
from laf_hf.translator import Translator


class AsyncTranslator:
    """Decodes all its streams in shared batches, on a thread that runs for the length of an `async with` block."""

    def __init__(self, translator: Translator) -> None:
        self._runtime = translator.runtime
        self._batcher = Batcher(self._runtime.shared_engine())

    async def __aenter__(self) -> "AsyncTranslator":
        self._batcher.__enter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._batcher.__exit__)

    def stream(
        self,
        *,
        policy: PolicyChoice = None,
        wait_k: int | None = None,
        threshold: float | None = None,
        num_beams: int = 1,
        segmentation: str = "auto",
        logits_processor: Any = None,
        glossary: Terms = None,
        repair: bool = True,
        guards: bool = True,
        sentence_pause: float = SENTENCE_PAUSE,
    ) -> "AsyncStream":
        """Open a live stream, with the arguments of `Translator.stream`."""
        settings = self._runtime.settings(policy, wait_k, threshold, num_beams, logits_processor)
        options = Options(segmentation, repair, guards, self._runtime.glossary(glossary), sentence_pause)
        return AsyncStream(self._runtime.talk(self._batcher.engine, settings, options), self._batcher)


class AsyncStream:
    """A `Stream` whose methods are awaited. Its calls run in the order in which they are awaited.

    Cancelling `push`, `flush`, `pause` or `revise` closes the stream, since the words that it committed are lost.
    """

    def __init__(self, talk: Talk, batcher: Batcher) -> None:
        self._talk, self._batcher, self._turn = talk, batcher, asyncio.Lock()
        self._release = weakref.finalize(self, batcher.submit, at_once(talk.close))

    @property
    def finish_reason(self) -> str | None:
        return self._talk.finish_reason

    async def take_notices(self) -> list[Notice]:
        return await self._run(at_once(self._talk.take_notices))

    async def add_terms(self, glossary: Terms) -> None:
        terms = as_glossary(glossary, self._talk.codec.languages)
        await self._run(at_once(lambda: self._talk.add_terms(terms)))

    async def push(self, text: str, final: bool = False) -> list[Word]:
        return await self._commit(self._talk.push(text, final))

    async def flush(self) -> list[Word]:
        return await self.push("", final=True)

    async def pause(self, seconds: float) -> list[Word]:
        return await self._commit(self._talk.pause(seconds))

    async def revise(self, hypothesis: str, stable: int = 0, final: bool = False) -> list[Word]:
        return await self._commit(self._talk.revise(hypothesis, stable, final))

    async def draft(self, tentative: str | None = None) -> str:
        return join_words(await self._run(self._talk.draft(tentative)))

    async def fork(self) -> "AsyncStream":
        return await self._run(at_once(lambda: AsyncStream(self._talk.fork(self._talk.engine), self._batcher)))

    def close(self) -> None:
        """Drop the open sentence and free its memory now. Garbage collection does the same."""
        self._release()

    async def _commit(self, work: Work[list[Word]]) -> list[Word]:
        try:
            return await self._run(work)
        except asyncio.CancelledError:
            self.close()
            raise

    async def _run(self, work: Work[Result]) -> Result:
        async with self._turn:
            return await asyncio.wrap_future(self._batcher.submit(work))
