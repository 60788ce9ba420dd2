"""The models, the streams that share them, and their counts."""

import asyncio
import logging
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic
from typing import NamedTuple, get_args

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import is_built_in, select_policy, setting_name
from laf_hf.serve.protocol import Limits, Refusal, Reply, TalkSettings
from laf_hf.source.options import Options
from laf_hf.speech import Heard, Listener
from laf_hf.speech.recogniser import RegisteredRecogniser
from laf_hf.streaming.batcher import Batcher
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import Result, Stopped, Work, at_once, until
from laf_hf.text.glossary import Glossary
from laf_hf.text.languages import short_code
from laf_hf.text.notices import Kind
from laf_hf.translator import Translator, retargeted

logger = logging.getLogger(__name__)

_REPLY_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1, 2.5, 10)
_MOST_PAIRS = 128


class ServedLanguage(NamedTuple):
    """A language that the server writes from another, with its defaults."""

    translator: Translator
    policy: Policy
    options: Options


class Lane(Batcher):
    """A thread that decodes, with an engine for each target in turn. A stream stays in its lane."""

    streams = 0


class Service:
    """Lives on the event loop, and hands all decoding to its lanes.

    Attributes:
        pairs: By source and target. Only rooms use those after the first.
        source_lang, default_targets: The first pair's source, and the targets that the server was given for it.
    """

    def __init__(
        self,
        languages: Sequence[ServedLanguage],
        limits: Limits,
        recogniser: RegisteredRecogniser | None = None,
        lanes: int = 1,
        source_terms: tuple[Glossary, Glossary] | None = None,
    ) -> None:
        self.source_terms = source_terms or (Glossary(), Glossary())  # the hints and the replacements of every room
        self.pairs = {served.translator.runtime.languages: served for served in languages}
        self.first = languages[0]
        self.source_lang = self.first.translator.runtime.languages[0]
        self.default_targets = [target for source, target in self.pairs if source == self.source_lang]
        self.limits = limits
        self._models: list[ServedLanguage] = []  # a pair of each
        for served in languages:
            if all(served.translator.runtime.model is not one.translator.runtime.model for one in self._models):
                self._models.append(served)
        runtimes = [served.translator.runtime for served in self.pairs.values()]
        self.lanes = [Lane(*(Engine(runtime.shared_backend()) for runtime in runtimes)) for _ in range(lanes)]
        self.recogniser = recogniser
        self._recognising = ThreadPoolExecutor(1, "laf-recogniser")
        self.stopping = asyncio.Event()
        self.streams = 0
        self.is_overdue = False
        self.registry = registry = CollectorRegistry()
        Gauge("laf_streams", "Open streams and requests", registry=registry).set_function(lambda: self.streams)
        rows = Gauge("laf_rows", "Sentences that hold a slot of the cache", registry=registry)
        rows.set_function(lambda: self.in_flight)
        self._source_words = Counter("laf_source_words", "Words taken from streams", registry=registry)
        self._target_words = Counter("laf_target_words", "Words committed to streams", registry=registry)
        self.refusals = Counter("laf_refusals", "Refusals", ["reason"], registry=registry)
        self._notices = Counter("laf_notices", "What the guards and the glossary reported", ["kind"], registry=registry)
        for reason in Refusal.REASONS:  # an alert on a rate needs the series before its first count
            self.refusals.labels(reason)
        for kind in get_args(Kind):
            self._notices.labels(kind)
        self.reply_seconds = Histogram(
            "laf_reply_seconds", "From a message's arrival to its reply", registry=registry, buckets=_REPLY_SECONDS
        )

    @property
    def in_flight(self) -> int:
        return sum(engine.in_flight for lane in self.lanes for engine in lane.engines)

    async def target(self, source: str, asked: str) -> str:
        """The server's code for a target. A pair that it was not started with is added if a model knows it."""
        if pair := self._known(source, asked):
            return pair[1]
        adding = at_once(lambda: self._known(source, asked) or self._added(source, asked))
        return (await self.run(self.lanes[0], None, adding))[1]

    def _known(self, source: str, target: str) -> tuple[str, str] | None:
        pairs = (pair for pair in list(self.pairs) if short_code(pair[0]) == short_code(source))
        return next((pair for pair in pairs if pair[1].lower() == target.lower()), None)

    def _added(self, source: str, target: str) -> tuple[str, str]:
        errors = []
        for served in self._models:
            try:
                return self._add(served, source, target)
            except InputError as error:
                errors.append(error)
        raise InputError(f"this server cannot translate {source} into {target}: {errors[0]}")

    def _add(self, served: ServedLanguage, source: str, target: str) -> tuple[str, str]:
        is_its_source = short_code(source) == short_code(served.translator.runtime.languages[0])
        other = retargeted(served.translator, target, None if is_its_source else source)
        if (pair := other.runtime.languages) not in self.pairs:
            if len(self.pairs) >= _MOST_PAIRS:
                raise InputError(f"the server translates its {_MOST_PAIRS} pairs of languages already")
            for lane, engine in [(lane, Engine(other.runtime.shared_backend())) for lane in self.lanes]:
                lane.engines.append(engine)
            options = replace(served.options, glossary=self.first.options.glossary.names)
            self.pairs[pair] = ServedLanguage(other, served.policy, options)
        return pair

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
    def lane(self) -> Iterator[Lane]:
        """The one with the fewest streams."""
        lane = min(self.lanes, key=lambda lane: lane.streams)
        lane.streams += 1
        try:
            yield lane
        finally:
            lane.streams -= 1

    def stream(
        self, lane: Lane, settings: TalkSettings, source: str, target: str, forced: Sequence[str] = ()
    ) -> TargetStream:
        pair = self._known(source, target)
        assert pair is not None
        translator, policy, options = self.pairs[pair]
        engine = lane.engines[list(self.pairs).index(pair)]
        if (asked := (settings.policy, settings.wait_k, settings.threshold)) != (None, None, None):
            default = policy.name if is_built_in(policy) else type(policy)
            choice = default if asked[:2] == (None, None) else settings.policy
            policy = select_policy(translator.config, choice, settings.wait_k, settings.threshold)
        runtime = translator.runtime
        return TargetStream(runtime, engine, Settings.of(runtime, policy), _changed(options, settings), forced)

    def options_for_captions(self, settings: TalkSettings) -> Options:
        """Those of a talk that is not translated."""
        return _changed(replace(self.first.options, glossary=self.first.options.glossary.names), settings)

    @contextmanager
    def talk(self, settings: TalkSettings) -> Iterator[tuple[Lane, Talk]]:
        with self.lane() as lane:
            with _as_refusal():
                talk = Talk(self.stream(lane, settings, self.source_lang, self.default_targets[0]))
            try:
                yield lane, talk
            finally:
                lane.submit(at_once(talk.close))

    def greeting(self, talk: Talk | None) -> Reply:
        if talk is None or not talk.targets:
            return {"ready": True, "limits": self.limits.model_dump()}
        config = talk.target.runtime.config
        languages = {"source_lang": config.source_lang, "target_lang": config.target_lang}
        model = {"setting": setting_name(talk.target.settings.policy), "length_aware": config.length_aware}
        return {"ready": True} | languages | model | {"limits": self.limits.model_dump()}

    async def run(self, lane: Lane, talk: Talk | None, work: Work[Result], stops_itself: bool = False) -> Result:
        """Work that a shutdown cannot wait for is refused, unless it `stops_itself` with the words so far."""
        with _as_refusal(talk):
            return await asyncio.wrap_future(
                lane.submit(work if stops_itself else until(lambda: self.is_overdue, work))
            )

    async def recognise(self, listener: Listener, audio: np.ndarray, final: bool) -> Heard:
        try:
            return await asyncio.wrap_future(self._recognising.submit(listener.push, audio, final))
        except Exception as error:
            raise _internal(error) from None

    def count(self, reply: Reply, pushed_before: int) -> None:
        self._source_words.inc(reply["pushed"] - pushed_before)
        self._target_words.inc(len(reply["words"]))
        self.count_notices(reply)

    def count_notices(self, *replies: Reply) -> None:
        for notice in (notice for reply in replies for notice in reply.get("notices", ())):
            self._notices.labels(notice["kind"]).inc()

    def counted(self, refusal: Refusal) -> dict[str, str]:
        self.refusals.labels(refusal.reason).inc()
        return refusal.reply

    async def drain(self, seconds: float) -> None:
        """Tell every stream to flush and close, and wait for that. The last fifth is for ending unfinished work."""
        self.stopping.set()
        started = monotonic()
        while self.streams and monotonic() < started + seconds:
            self.is_overdue = monotonic() > started + 0.8 * seconds
            await asyncio.sleep(0.02)


def _changed(options: Options, settings: TalkSettings) -> Options:
    names = {"segmentation", "repair", "guards", "sentence_pause"}
    return replace(options, **settings.model_dump(include=names, exclude_none=True))


@contextmanager
def _as_refusal(talk: Talk | None = None) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except Stopped:
        raise Refusal("shutdown", "the server is shutting down") from None
    except Exception as error:
        # A client's mistake is found before decoding starts. One that stopped a talk came from the policy or from us.
        if isinstance(error, InputError) and (talk is None or talk.is_usable):
            raise Refusal("invalid", str(error)) from None
        if isinstance(error, ConnectionError):  # which its client has logged
            raise Refusal("internal", "the model's own server does not answer") from None
        raise _internal(error) from None


def _internal(error: Exception) -> Refusal:
    # Its message could quote what the user said, so only the place is logged.
    for fault in filter(None, (error.__cause__, error)):
        logger.error("%s in\n%s", type(fault).__name__, "".join(traceback.format_tb(fault.__traceback__)))
    return Refusal("internal", "the server failed to translate this")
