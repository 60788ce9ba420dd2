"""Decoding, against the peers on T5 and against itself on the bundled model."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import sacrebleu
import torch
from peers import CTranslate2, Peer, Stock
from racing import Outcome, Race, counted

from laf_hf import LafForSimultaneousTranslation, Translator
from laf_hf.policies import WaitK
from laf_hf.talk.options import MODEL_ALONE
from laf_hf.talk.work import Work
from laf_hf.text.files import read_parallel
from laf_hf.text.words import join_words

T5 = "google-t5/t5-small"
K = 3
BATCH = 32
_READS = 10
Pairs = list[tuple[str, str]]
Races = dict[str, Callable[[], Race]]  # built when called, so that a model is loaded only if it runs


@cache
def t5(quantize: str | None = None, encoder: str = "bidirectional") -> Translator:
    translator = Translator.from_pretrained(T5, target_lang="de")
    translator.config.encoder = encoder
    with TemporaryDirectory() as folder:
        translator.save_pretrained(folder)
        return Translator.from_pretrained(folder, quantize=quantize)


@cache
def peer(quantize: str | None) -> tuple[str, Peer]:
    return ("CTranslate2", CTranslate2(T5)) if quantize else ("`generate`", Stock(T5))


def sample(source: Path, reference: Path, count: int) -> Pairs:
    """Lines from all over the file, sorted by length so that no side's batches hold much padding."""
    pairs = list(read_parallel(source, reference))
    return sorted(pairs[:: max(1, len(pairs) // count)][:count], key=lambda pair: len(pair[0]))


def whole(translator: Translator, sentences: list[str]) -> list[str]:
    return [result.text for result in translator.translate(sentences, policy="full", repair=False, guards=False)]


def live(translator: Translator, sentences: list[str]) -> list[str]:
    """One stream, which gets a word at a time."""
    stream = translator.stream(wait_k=K, segmentation="manual", repair=False, guards=False)
    return [join_words(word for push in _pushes(sentence) for word in stream.push(*push)) for sentence in sentences]


def live_together(translator: Translator, sentences: list[str]) -> list[str]:
    """A stream for each sentence on one engine. Each gets a word once its last is answered."""
    engine, targets = translator.runtime.engine(), [[] for _ in sentences]

    def speak(sentence: str, target: list) -> Work[None]:
        talk = translator.runtime.talk(engine, translator.runtime.settings(WaitK(K)), MODEL_ALONE)
        for push in _pushes(sentence):
            target += yield from talk.push(*push)

    speakers = list(map(speak, sentences, targets))
    while speakers := [speaker for speaker in speakers if next(speaker, "done") != "done"]:
        engine.step()
    return list(map(join_words, targets))


def t5_races(news: Callable[[int], Pairs], sentences: int) -> Races:

    def of_whole(quantize: str | None, size: int) -> Race:
        pairs, (name, theirs) = news(sentences if size == 1 else 2 * max(sentences, size)), peer(quantize)
        work, ours = f"Whole sentences, {quantize or 'fp32'}, batch {size}", t5(quantize)
        return Race(work, name, "tokens", _parts(pairs, size), partial(whole, ours), theirs.whole, _judge(ours, pairs))

    def of_live(quantize: str | None, encoder: str) -> Race:
        pairs, (name, theirs), ours = news(sentences // 2), peer(quantize), t5(quantize, encoder)
        unit = "tokens" if encoder == "causal" else "words"
        return Race(
            f"One stream, {quantize or 'fp32'}" + ", causal encoder" * (encoder == "causal"),
            name,
            unit,
            _parts(pairs, 1),
            partial(live, ours),
            lambda part: [theirs.live(sentence, K) for sentence in part],
            _judge(ours, pairs, unit),
        )

    def of_limit(quantize: str | None) -> Race:
        """A token needs every weight of the decoder but those of cross-attention's keys and values."""
        network = t5(quantize).model.model
        needed = [weight for name, weight in network.decoder.named_parameters() if "cross_attention.key" not in name]
        # In floats, as many bytes as those weights take.
        memory = torch.rand(sum(map(torch.numel, [*needed, network.output_weight])) // (4 if quantize else 1))

        def read(_: list[str]) -> list[int]:
            return [memory.sum().numel() for _ in range(_READS)]

        return replace(of_whole(quantize, 1), against="Reading the weights", theirs=read, their_judge=counted)

    kinds = {"fp32": None, "int8": "int8"}
    return {
        **{f"whole {kind} {size}": partial(of_whole, kinds[kind], size) for kind in kinds for size in (1, BATCH)},
        **{f"limit {kind}": partial(of_limit, kinds[kind]) for kind in kinds},
        **{f"live {kind}": partial(of_live, kinds[kind], "bidirectional") for kind in kinds},
        "causal int8": partial(of_live, "int8", "causal"),
    }


def bundled_races(captions: Callable[[int], Pairs], sentences: int) -> Races:
    ours, pairs = Translator.from_pretrained(), captions(64 * sentences)
    config = deepcopy(ours.config)
    config.length_aware = False
    plain = Translator(LafForSimultaneousTranslation(config), ours.tokenizer)
    plain.model.load_state_dict(ours.model.state_dict(), strict=False)
    # Live speakers cannot be grouped by length.
    mixed = [pairs[index] for index in torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))]

    def race(work: str, against: str, pairs: Pairs, run: Callable, theirs: Callable) -> Race:
        return Race(work, against, "tokens", _parts(pairs, BATCH), partial(run, ours), theirs, _judge(ours, pairs))

    many, few = f"Bundled, {BATCH} streams", mixed[: 8 * sentences]
    return {
        "bundled streams": partial(race, many, "Whole, in one batch", mixed, live_together, partial(whole, ours)),
        "bundled LAF many": partial(race, many, "Without LAF", mixed, live_together, partial(live_together, plain)),
        "bundled LAF one": partial(race, "Bundled, one stream", "Without LAF", few, live, partial(live, plain)),
    }


def _pushes(sentence: str) -> list[tuple[str, bool]]:
    words = sentence.split()
    return [(word, number == len(words)) for number, word in enumerate(words, start=1)]


def _parts(pairs: Pairs, size: int) -> list[list[str]]:
    return [[source for source, _ in pairs[start : start + size]] for start in range(0, len(pairs), size)]


def _judge(translator: Translator, pairs: Pairs, unit: str = "tokens") -> Callable[[list[str]], Outcome]:
    def judge(texts: list[str]) -> Outcome:
        sources, references = zip(*pairs, strict=True)
        units = translator.tokenizer(texts)["input_ids"] if unit == "tokens" else map(str.split, sources)
        # T5 was not trained with a causal encoder, so that row's BLEU is low.
        bleu = sacrebleu.corpus_bleu(texts, [references]).score
        return Outcome(sum(map(len, units)), bleu)

    return judge
