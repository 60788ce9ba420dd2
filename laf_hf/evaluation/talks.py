"""A test set as talks with no line breaks. Their translations are cut where the references' sentences end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import accumulate, chain, groupby, pairwise
from pathlib import Path
from typing import Any

from tqdm import tqdm

from laf_hf.decoding.engine import Engine
from laf_hf.decoding.sentence import Settings
from laf_hf.errors import InputError
from laf_hf.evaluation.conventions import Convention
from laf_hf.evaluation.instances import LOG_NAME, Instance, instance_of, to_line
from laf_hf.evaluation.scores import length_ratio, score, term_scores, terms_used
from laf_hf.evaluation.simulation import Simulation
from laf_hf.evaluation.sweep import begin_setting, logged
from laf_hf.outputs import write_whole
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import setting_name
from laf_hf.streaming.batches import run_together
from laf_hf.streaming.captions import Word
from laf_hf.streaming.lines import Translation, word_by_word
from laf_hf.streaming.talk import Talk
from laf_hf.streaming.target import TargetStream
from laf_hf.streaming.work import Work
from laf_hf.text.literals import lost_numbers
from laf_hf.text.punctuation import as_recognised
from laf_hf.text.scripts import runs_on, split_words
from laf_hf.text.words import join_words

_TRUE_ENDS = "true-ends.log"
_MOST_CELLS = 150_000_000  # sentences x words, at about 12 bytes each


def sweep_talks(
    simulation: Simulation, policies: Sequence[Policy], convention: Convention, folder: Path
) -> Iterator[list[dict[str, Any]]]:
    """As `sweep`, with the same model on the true sentences as the yardstick. A blank source line ends a talk."""
    groups = groupby(range(len(simulation.sources)), lambda line: bool(simulation.sources[line].strip()))
    talks = _Talks(simulation, convention, [list(lines) for has_text, lines in groups if has_text])
    for lines in talks.lines:
        check_size([simulation.references[line][0] for line in lines])
    rows = []
    for policy in policies:
        setting = begin_setting(simulation, policy, folder)
        place = folder / setting_name(policy)
        (place / LOG_NAME).unlink(missing_ok=True)
        given = [item for item in logged(simulation, policy, convention, place / _TRUE_ENDS) if item.source_length]
        found, silence = talks.streamed(policy)
        write_whole(place / LOG_NAME, "".join(to_line(item.in_unit(convention.log_unit)) for item in found))
        rows.append(setting | talks.compared(found, given) | {"longest_silence": silence})
        yield rows


@dataclass(frozen=True)
class _Talks:
    simulation: Simulation
    convention: Convention
    lines: list[list[int]]  # the indices of each talk's sentences

    def streamed(self, policy: Policy) -> tuple[list[Instance], int]:
        """An instance for each reference, and the most source words in a row that brought no output."""
        simulation = self.simulation
        runtime = simulation.runtime
        engine = Engine(runtime.backend())
        settings = Settings.of(runtime, policy, num_beams=simulation.num_beams)
        options = replace(simulation.options, segmentation="auto")
        with tqdm(desc=f"{setting_name(policy)}, streamed", total=sum(map(len, self.lines)), unit="line") as bar:
            works = (self._talk(Talk(TargetStream(runtime, engine, settings, options)), at, bar) for at in self.lines)
            instances, silences = zip(*run_together(engine, works), strict=True)
        return list(chain.from_iterable(instances)), max(0, *silences)

    def _talk(self, talk: Talk, lines: list[int], bar: tqdm) -> Work[tuple[list[Instance], int]]:
        """What `streamed` gives, for one talk that is pushed word by word."""
        sources = self.simulation.sources
        references = self.simulation.references
        written: list[Word] = []

        def keep(new: list[Word]) -> None:  # the stream's sentences are not ours, so delays count from the talk's start
            written.extend(replace(word, delay=talk.source.pushed) for word in new)

        starts = [0]
        notices = []
        last = ""
        for line in lines:
            read = self.simulation.runtime.codec.read(sources[line], last if runs_on(last) else " ")
            yield from word_by_word(talk, read, final=line == lines[-1], after_word=keep)
            last = read[-1].text[-1]
            starts.append(starts[-1] + len(read))
            notices.append(talk.take_all_notices())
            bar.update()

        ends = [0, *sentence_ends([word.text for word in written], [references[line][0] for line in lines])]
        instances = []
        for place, line in enumerate(lines):
            words = written[ends[place] : ends[place + 1]]
            delays = [max(0, word.delay - starts[place]) for word in words]
            texts = [word.text for word in words]
            translation = Translation(sources[line], join_words(words), delays, "eos", texts, notices[place])
            instance = instance_of(line, translation, starts[place + 1] - starts[place], references[line])
            instances.append(replace(instance, options=self.simulation.signature))
        times = [0, *(word.delay for word in written), starts[-1]]
        return instances, max(later - earlier - 1 for earlier, later in pairwise(times))

    def compared(self, found: list[Instance], given: list[Instance]) -> dict[str, Any]:
        yardstick = score(given, replace(self.convention, metrics=()))
        document, true_document = self._document_bleu(found), self._document_bleu(given)
        return (score(found, self.convention) | self._carried_over(found)) | {
            "true_ends_BLEU": yardstick["BLEU"],
            "true_ends_LAAL": yardstick["LAAL"],
            "document_BLEU": document,
            "true_ends_document_BLEU": true_document,
            "document_BLEU_kept": document / true_document if true_document else None,
            "length_ratio": length_ratio(found),
        }

    def _carried_over(self, instances: list[Instance]) -> dict[str, Any]:
        """Numbers and terms are looked for in the whole talk, since the alignment may put one in the next line."""
        sources = self.simulation.sources
        targets = {item.index: item.prediction for item in instances}
        talks = [[" ".join(texts[line] for line in lines) for texts in (sources, targets)] for lines in self.lines]
        terms = term_scores(terms_used(self.simulation.options.glossary, *talk) for talk in talks)
        return {"lost_numbers": sum(lost_numbers(*talk) for talk in talks)} | terms

    def _document_bleu(self, instances: list[Instance]) -> float:
        """Each talk counts as one long sentence, so no alignment enters."""
        by_line = {item.index: item for item in instances}
        talks = [[by_line[line] for line in lines] for lines in self.lines]
        references = [list(map(" ".join, zip(*(item.references for item in talk), strict=True))) for talk in talks]
        hypotheses = [" ".join(item.prediction for item in talk) for talk in talks]
        return self.convention.bleu().corpus_score(hypotheses, list(zip(*references, strict=True))).score


def check_size(references: Sequence[str]) -> None:
    if find_spec("mweralign") is None:
        raise ImportError("scoring a stream needs mweralign, which the `resegment` extra installs")
    words = sum(len(split_words(reference)) for reference in references)
    if len(references) * words > _MOST_CELLS:
        raise InputError(
            f"a talk of {len(references)} sentences and {words} words is too long to align "
            f"(their product may be {_MOST_CELLS:,}): end shorter talks with blank lines"
        )


def sentence_ends(words: Sequence[str], references: Sequence[str]) -> list[int]:
    """For each reference, the index in `words` after its translation, by least word error (Matusov et al., 2005)."""
    from mweralign import align_texts

    names: dict[str, int] = {}

    def coded(text: Sequence[str]) -> str:
        """The aligner has words of its own, such as ###, so it gets a name for each of ours."""
        return " ".join(f"w{names.setdefault(as_recognised(word) or word, len(names))}" for word in text)

    if not words:
        return [0] * len(references)
    lines = align_texts("\n".join(coded(split_words(line) or [""]) for line in references), coded(words)).split("\n")
    ends = list(accumulate(len(line.split()) for line in lines))
    return [*ends, *[len(words)] * len(references)][: len(references) - 1] + [len(words)]
