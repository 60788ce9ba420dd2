"""One model, the streams that share it, and their counts."""

import asyncio
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from laf_hf.policies.base import Policy
from laf_hf.policies.selection import is_built_in, select_policy
from laf_hf.serve.protocol import Limits, Refusal, Reply, TalkSettings
from laf_hf.talk.batcher import Batcher
from laf_hf.talk.options import Options
from laf_hf.talk.talk import Talk
from laf_hf.talk.work import Work, at_once
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)

_REPLY_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10)


class Service:
    """Lives on the event loop, and hands all decoding to its batcher."""

    def __init__(self, translator: Translator, default: Policy, limits: Limits, options: Options) -> None:
        self.translator, self.limits, self._default, self._options = translator, limits, default, options
        self.batcher = Batcher(translator.runtime.shared_engine())
        self.batcher.engine.backend.prepare(limits.max_streams)
        self.stopping = asyncio.Event()
        self.streams = 0
        self.registry = registry = CollectorRegistry()
        Gauge("laf_streams", "Open streams and requests", registry=registry).set_function(lambda: self.streams)
        rows = Gauge("laf_rows", "Sentences that hold a slot of the cache", registry=registry)
        rows.set_function(lambda: self.batcher.engine.in_flight)
        self.source_words = Counter("laf_source_words", "Words taken from streams", registry=registry)
        self.target_words = Counter("laf_target_words", "Words committed to streams", registry=registry)
        self.refusals = Counter("laf_refusals", "Refusals", ["reason"], registry=registry)
        self._notices = Counter("laf_notices", "What the guards and the glossary reported", ["kind"], registry=registry)
        self.reply_seconds = Histogram(
            "laf_reply_seconds", "From a message's arrival to its reply", registry=registry, buckets=_REPLY_SECONDS
        )

    def policy(self, settings: TalkSettings) -> Policy:
        asked = settings.policy, settings.wait_k, settings.threshold
        if asked == (None, None, None):
            return self._default
        default = self._default.name if is_built_in(self._default) else type(self._default)
        choice = default if asked[:2] == (None, None) else settings.policy
        with _as_refusal():
            return select_policy(self.translator.config, choice, settings.wait_k, settings.threshold)

    @contextmanager
    def place(self) -> Iterator[None]:
        """Count as one of the streams."""
        if self.stopping.is_set():
            raise Refusal("shutdown", "the server is shutting down")
        if self.streams >= self.limits.max_streams:
            raise Refusal(
                "full", f"the server has its {self.limits.max_streams} streams; try again, or another replica"
            )
        self.streams += 1
        try:
            yield
        finally:
            self.streams -= 1

    @contextmanager
    def talk(self, policy: Policy, settings: TalkSettings) -> Iterator[Talk]:
        runtime = self.translator.runtime
        asked = settings.model_dump(include={"segmentation", "repair", "guards", "sentence_pause"}, exclude_none=True)
        with _as_refusal():
            talk = runtime.talk(self.batcher.engine, runtime.settings(policy), replace(self._options, **asked))
        try:
            yield talk
        finally:
            self.batcher.submit(at_once(talk.close))

    async def run(self, talk: Talk, work: Work[Reply]) -> Reply:
        with _as_refusal(talk):
            reply = await asyncio.wrap_future(self.batcher.submit(work))
        for part in reply.get("translations", [reply]):
            for notice in part.get("notices", ()):
                self._notices.labels(notice["kind"]).inc()
        return reply

    def counted(self, refusal: Refusal) -> dict[str, str]:
        self.refusals.labels(refusal.reason).inc()
        return refusal.reply

    async def drain(self, seconds: float) -> None:
        """Tell every stream to flush and close, and wait for that."""
        self.stopping.set()
        deadline = asyncio.get_running_loop().time() + seconds
        while self.streams and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)


@contextmanager
def _as_refusal(talk: Talk | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A client's mistake is found before decoding starts. One that stopped a talk came from the policy or from us.
        if isinstance(error, ValueError) and (talk is None or talk.is_usable):
            raise Refusal("invalid", str(error)) from None
        # Its message could quote what the user said, so only the place is logged.
        logger.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        raise Refusal("internal", "the server failed to translate this") from None
