"""Bringing a translation up to date. Only the sentences that have changed are translated, so edits to the rest stay."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from laf_hf.subtitles.files import SubtitleFile
from laf_hf.subtitles.results import Results, Translated
from laf_hf.subtitles.script import Script, in_format
from laf_hf.subtitles.translating import FileTranslator, Sentence
from laf_hf.text.files import read_text


def update(
    results: Results, source: SubtitleFile, translator: FileTranslator, forms: Sequence[str], settings: str
) -> None:
    """The file in the source's format is the one whose edits count, and the other `forms` are made from it."""
    lang = translator.runtime.languages[1]
    path = results.path(lang, source.form)
    last = results.record.translated.get(path.name)
    on_disk = last and SubtitleFile.parse(read_text(path, lang) if path.exists() else last.text)
    if last and on_disk and (last.source, last.settings) == (source.text, settings):
        translation, is_new = on_disk, not path.exists()
    else:
        script = Script.of(source, translator.runtime.languages[0])
        sentences = translator.sentences(script)
        kept = _kept(script, sentences, last, on_disk, translator, settings) if last and on_disk else {}
        new = translator.texts(script, [sentence for sentence in sentences if sentence.words[0].cue not in kept])
        unedited = source.with_texts(new | {index: text for index, (text, _) in kept.items()})
        translation, is_new = source.with_texts(new | {index: text for index, (_, text) in kept.items()}), True
        last = Translated(source=source.text, settings=settings, text=unedited.text)
    for form in forms:
        if is_new or form != source.form:
            results.write(lang, form, in_format(translation, form))
    results.record.translated[path.name] = last
    results.save()


def _kept(
    script: Script,
    sentences: Sequence[Sentence],
    last: Translated,
    on_disk: SubtitleFile,
    translator: FileTranslator,
    settings: str,
) -> dict[int, tuple[str, str]]:
    """For each cue that needs no new translation, the model's text and the one on disk."""
    old = Script.of(SubtitleFile.parse(last.source), translator.runtime.languages[0])
    if old.repeats or script.repeats:  # every cue hangs together with the next
        return {}
    unedited, edited = (_texts_by_cue(old.file, file) for file in (SubtitleFile.parse(last.text), on_disk))
    candidates = defaultdict(list)
    for group in _groups(replace(translator, report=lambda *_: None).sentences(old)):
        if all(index in unedited and index in edited for index in group):
            candidates[tuple(old.file.subtitles[index].text for index in group)].append(group)
    kept: dict[int, tuple[str, str]] = {}
    for group in _groups(sentences):
        cues = [script.file.subtitles[index] for index in group]
        if same := candidates[tuple(cue.text for cue in cues)]:
            nearest = min(same, key=lambda other: abs(old.file.subtitles[other[0]].start - cues[0].start))
            if last.settings == settings or any(unedited[index] != edited[index] for index in nearest):
                kept |= {index: (unedited[was], edited[was]) for index, was in zip(group, nearest, strict=True)}
    return kept


def _groups(sentences: Iterable[Sentence]) -> list[list[int]]:
    """The cues that share sentences with each other."""
    group_of: dict[int, set[int]] = {}
    for sentence in sentences:
        group = set[int]().union(*(group_of.get(word.cue, {word.cue}) for word in sentence.words))
        group_of |= dict.fromkeys(group, group)
    return [sorted(group) for index, group in group_of.items() if index == min(group)]


def _texts_by_cue(source: SubtitleFile, translation: SubtitleFile) -> dict[int, str]:
    """By the source's indices. Cues are paired by their times, or by their order if some have only been moved."""
    ours, theirs = _indices_by_times(source), _indices_by_times(translation)
    pairs = {index: theirs[times] for times, index in ours.items() if times in theirs}
    if len(ours) == len(theirs) and all(index == other for index, other in pairs.items()):
        pairs = {index: index for index in ours.values()}
    return {index: translation.subtitles[other].text for index, other in pairs.items()}


def _indices_by_times(file: SubtitleFile) -> dict[tuple[int, int, int], int]:
    """Cues that have the same times are counted through."""
    seen = Counter[tuple[int, int]]()
    indices = {}
    for index, cue in enumerate(file.subtitles):
        seen[cue.start, cue.end] += 1
        indices[cue.start, cue.end, seen[cue.start, cue.end]] = index
    return indices
