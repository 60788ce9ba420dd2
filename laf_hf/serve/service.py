"""One model, the streams that share it, and their counts."""

import asyncio
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from laf_hf.nn.passes import Passes
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import select_policy
from laf_hf.serve.batcher import Batcher
from laf_hf.serve.protocol import Limits, PolicySettings, Refusal, closing
from laf_hf.talk import Result, Talk, Work
from laf_hf.translator import Translator

logger = logging.getLogger(__name__)

_REPLY_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10)
_SMALL_MODEL = 50_000_000  # weights, of which a graph holds a second copy


class Service:
    """Lives on the event loop, and hands all decoding to its batcher."""

    def __init__(self, translator: Translator, default: Policy, limits: Limits) -> None:
        self.translator, self.limits, self._default = translator, limits, default
        self.batcher = Batcher(translator._engine(None, passes=_float_graph(translator)))
        self.batcher.engine.prepare(limits.max_streams)
        self.stopping = asyncio.Event()
        self.streams = 0
        self.registry = registry = CollectorRegistry()
        Gauge("laf_streams", "Open streams and requests", registry=registry).set_function(lambda: self.streams)
        rows = Gauge("laf_rows", "Sentences that hold a row of the cache", registry=registry)
        rows.set_function(lambda: self.batcher.engine.rows_in_flight)
        self.source_words = Counter("laf_source_words", "Words taken from streams", registry=registry)
        self.target_words = Counter("laf_target_words", "Words committed to streams", registry=registry)
        self.refusals = Counter("laf_refusals", "Refusals", ["reason"], registry=registry)
        self.reply_seconds = Histogram(
            "laf_reply_seconds", "From a message's arrival to its reply", registry=registry, buckets=_REPLY_SECONDS
        )

    def policy(self, settings: PolicySettings) -> Policy:
        asked = settings.policy, settings.wait_k, settings.threshold
        if asked == (None, None, None):
            return self._default
        name = self._default.name if asked[:2] == (None, None) else settings.policy
        with _as_refusal():
            return select_policy(self.translator.config, name, settings.wait_k, settings.threshold)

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
    def talk(self, policy: Policy, segmentation: str) -> Iterator[Talk]:
        with _as_refusal():
            talk = self.translator._talk(self.batcher.engine, policy, segmentation)
        try:
            yield talk
        finally:
            self.batcher.submit(closing(talk))

    async def run(self, work: Work[Result]) -> Result:
        with _as_refusal():
            return await asyncio.wrap_future(self.batcher.submit(work))

    def counted(self, refusal: Refusal) -> dict[str, str]:
        self.refusals.labels(refusal.reason).inc()
        return refusal.reply

    async def drain(self, seconds: float) -> None:
        """Tell every stream to flush and close, and wait for that."""
        self.stopping.set()
        deadline = asyncio.get_running_loop().time() + seconds
        while self.streams and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)


def _float_graph(translator: Translator) -> Passes | None:
    """A small model's step goes into calling kernels. A graph calls them at once, and frees Python for the sockets."""
    if translator._quantize is None and translator.model.num_parameters() <= _SMALL_MODEL:
        with suppress(ImportError, ValueError):  # torch runs whatever a graph cannot
            from laf_hf.graphs.passes import GraphPasses

            return GraphPasses(translator.model.model, int8=False)
    return None


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
    except Exception as error:
        # Its message could quote what the user said, so only the place is logged.
        logger.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        raise Refusal("internal", "the server failed to translate this") from None
