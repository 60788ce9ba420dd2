"""Training a punctuator: a pretrained encoder is cut down, and learns to restore what was stripped from plain text."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm, trange
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from laf_hf.errors import InputError
from laf_hf.loading.location import Location
from laf_hf.source.punctuator import (
    CASES,
    FRAME_POSITIONS,
    LOOK_AHEAD,
    MARKS,
    WINDOW,
    Punctuator,
    as_stored,
    word_logits,
)
from laf_hf.text.punctuation import as_recognised, ends_in_full_stop, ends_sentence, opens_sentence
from laf_hf.text.scripts import split_words

MOST_WORDS = 20_000_000
_BATCH = 12  # windows
_RATE, _OUTPUT_RATE = 3e-4, 1e-3
_CHUNK_WORDS = (3, 4, 6, 10)  # each window takes one as the mean size of its chunks
_IGNORED = -100
_SELDOM = 3  # uses of a word, below which its one spelling may be chance
_CLOSERS = "\"'»«“”‘’)]"


class Labelled(NamedTuple):
    """A bare word, the index in `MARKS` of what followed it, and how it was written unless it opened a sentence."""

    word: str
    mark: int
    written: str | None


class Windows(NamedTuple):
    """Stretches of text, cut into chunks of words. A token sees its own chunk and those before it.

    So each chunk's last word is a stream's newest, and one pass teaches what a stream asks at many moments.

    Args:
        ids, chunks: [B, T]. Chunks count up from 1 in each row.
        firsts: [B, T], whether the token is a word's first piece.
        labels: [words, 2], their marks and cases.
    """

    ids: Tensor
    chunks: Tensor
    firsts: Tensor
    labels: Tensor


def train_punctuator(
    lines: Iterable[str], language: str | None, base: str, layers: int, vocab_size: int, steps: int, seed: int
) -> Punctuator:
    words = list(tqdm(islice(labelled(lines, language), MOST_WORDS), "Reading", unit="word", delay=5))
    if len(words) < 10 * WINDOW:
        raise InputError(f"the source has {len(words)} words in lines that end in a full stop; give many thousands")
    torch.manual_seed(seed)
    counts = Counter(item.word for item in words)
    punctuator = Punctuator(*_cut_down(base, layers, vocab_size, counts), _spellings(words))
    pieces = {word: punctuator.pieces(word) for word in counts}
    # They stay fixed, so that words outside the text stay comparable, and so the layers can learn their rounding.
    embeddings = punctuator.encoder.get_input_embeddings().weight.requires_grad_(False)
    embeddings.copy_(as_stored(embeddings))
    torch.nn.init.normal_(punctuator.output.weight, std=0.01)  # several outputs add up to each logit
    groups: list[dict[str, Any]] = [
        {"params": [item for item in punctuator.encoder.parameters() if item.requires_grad]},
        {"params": list(punctuator.output.parameters()), "lr": _OUTPUT_RATE},
    ]
    optimizer = torch.optim.AdamW(groups, _RATE, betas=(0.9, 0.98), fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 20, steps)
    batches = _windows(words, pieces, seed)
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    for _ in trange(steps, desc="Training", unit="step"):
        with torch.autocast("cpu", enabled=has_bfloat16):
            loss = _loss(punctuator, next(batches))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(punctuator.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return punctuator.eval()


def _loss(punctuator: Punctuator, windows: Windows) -> Tensor:
    """Over the last `LOOK_AHEAD` + 1 words at the end of every chunk."""
    frame = torch.tensor(punctuator.frame).expand(len(windows.ids), -1)
    positions = torch.tensor([*FRAME_POSITIONS, *range(1, WINDOW + 1)])
    chunks = functional.pad(windows.chunks, (2, 0))
    sees = chunks[:, None, :, None] >= chunks[:, None, None, :]
    scores = punctuator(torch.cat([frame, windows.ids], 1), positions, sees=sees)[0][:, 2:][windows.firsts]
    rows = windows.firsts.nonzero()[:, 0]
    newest = (windows.chunks[windows.firsts].diff() > 0).nonzero()[:, 0]  # a row's last chunk may end inside a word
    logits, labels = [], []
    for later in range(LOOK_AHEAD + 1):
        asked = newest[newest >= later] - later
        asked = asked[rows[asked] == rows[asked + later]]
        logits.append(word_logits(scores, asked, later))
        labels.append(windows.labels[asked])
    mark_logits, case_logits = torch.cat(logits).split(len(MARKS), 1)
    marks, cases = torch.cat(labels).T
    case_loss = functional.cross_entropy(case_logits, cases, reduction="sum") / len(cases)  # all may be ignored
    return functional.cross_entropy(mark_logits, marks) + case_loss / 2


def labelled(lines: Iterable[str], language: str | None) -> Iterator[Labelled]:
    """Lines that do not end a sentence, such as headings, are left out. One with no capital teaches nothing of case."""
    for line in lines:
        if not ends_in_full_stop(line.strip()):
            continue
        found: list[Labelled] = []
        words = split_words(line)
        has_case = not line.islower()
        for word, after in zip(words, [*words[1:], None], strict=True):
            for part in as_recognised(word, keep_case=True).split():
                opens = not found or MARKS[found[-1].mark] in (".", "?")
                found.append(Labelled(part.lower(), 0, part if has_case and not opens else None))
            if found and (mark := _mark(word, after, language)):
                found[-1] = found[-1]._replace(mark=MARKS.index(mark))
        yield from found


def _mark(word: str, after: str | None, language: str | None) -> str:
    last = word.rstrip(_CLOSERS)[-1:]
    ends = True if after is None else ends_sentence([], word, language)
    if ends or last == ";" or (ends is None and opens_sentence(word, after or "", language)):
        return "?" if last in "?？؟" else "."
    return "," if last and last in ",:，、،-–—" else ""


def _case(written: str | None) -> int:
    if written is None:
        return _IGNORED
    if written.isupper() and len(written) > 1:
        return CASES.index("upper")
    return CASES.index("capital" if written[0].isupper() else "lower")


def _spellings(words: list[Labelled]) -> dict[str, str]:
    """Words like `YouTube`, and names and nouns that have only one form, which a table learns faster than a network."""
    forms = defaultdict[str, Counter[str]](Counter)
    for word, _, written in words:
        if written is not None:
            forms[word][written] += 1
    usual = {word: counts.most_common(1)[0] for word, counts in forms.items()}
    spellings = {}
    for word, (form, count) in usual.items():
        is_irregular = form not in (word, word.upper(), word.capitalize())
        is_fixed = form != word and count >= _SELDOM and count == forms[word].total()
        if count > 1 and (is_irregular or is_fixed):
            spellings[word] = form
    return spellings


def _cut_down(base: str, layers: int, vocab_size: int, counts: Counter[str]) -> tuple[Any, Tokenizer, list[int]]:
    """The first layers of an encoder, with the pieces that the text needs most. Also its tokenizer and frame."""
    fetching = Location(base).fetching
    tokenizer = AutoTokenizer.from_pretrained(base, **fetching)
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    model = spec["model"]
    if model["type"] not in ("WordPiece", "Unigram") or tokenizer.cls_token_id is None:
        raise InputError(f"{base} is not a BERT-like encoder with a WordPiece or Unigram tokenizer")
    uses = Counter[int]()
    for ids, count in zip(tokenizer(list(counts), add_special_tokens=False).input_ids, counts.values(), strict=True):
        uses.update(dict.fromkeys(ids, count))
    letters = set("".join(word for word, count in counts.items() if count > 1))
    short = (index for piece, index in tokenizer.get_vocab().items() if piece.lstrip("#▁") in letters)
    needed = [tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.unk_token_id, *sorted(short)]
    kept = list(dict.fromkeys([*needed, *(index for index, _ in uses.most_common())]))[: max(vocab_size, len(needed))]
    if model["type"] == "Unigram":
        model |= {"vocab": [model["vocab"][index] for index in kept], "unk_id": kept.index(tokenizer.unk_token_id)}
    else:
        model["vocab"] = {piece: index for index, piece in enumerate(tokenizer.convert_ids_to_tokens(kept))}
    spec |= {"added_tokens": [], "post_processor": None, "truncation": None, "padding": None}

    # On a CPU, dropout is slow.
    no_dropout: dict[str, Any] = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    encoder = AutoModel.from_pretrained(base, dtype="float32", **no_dropout, **fetching)
    if encoder.config.model_type != "bert" or not 0 < layers <= encoder.config.num_hidden_layers:
        raise InputError(f"{base} must be a BERT with at least {layers} layers")
    if encoder.config.max_position_embeddings <= FRAME_POSITIONS[1]:
        raise InputError(f"{base} must have more than {FRAME_POSITIONS[1]} positions")
    encoder.encoder.layer = encoder.encoder.layer[:layers]
    encoder.pooler = None
    encoder.set_input_embeddings(torch.nn.Embedding.from_pretrained(encoder.get_input_embeddings().weight[kept]))
    encoder.config.update({"num_hidden_layers": layers, "vocab_size": len(kept), "pad_token_id": None})
    return encoder.train(), Tokenizer.from_str(json.dumps(spec)), [0, 1]


def _windows(words: list[Labelled], pieces: dict[str, list[int]], seed: int) -> Iterator[Windows]:
    """The text in a random order, pass after pass."""
    sizes = np.array([len(pieces[item.word]) for item in words])
    ids = np.array([piece for item in words for piece in pieces[item.word]])
    labels = np.array([(item.mark, _case(item.written)) for item in words])
    owners = np.repeat(np.arange(len(words)), sizes)
    starts = np.cumsum(sizes) - sizes
    draws = np.random.default_rng(seed)
    while True:
        order = draws.permutation(starts[owners[draws.integers(WINDOW) : -WINDOW : WINDOW]])
        for batch in np.array_split(order, max(1, len(order) // _BATCH)):
            tokens = batch[:, None] + np.arange(WINDOW)
            firsts = starts[owners[tokens]] == tokens
            opens = draws.random(tokens.shape) * draws.choice(_CHUNK_WORDS, (len(batch), 1)) < 1
            chunks = np.cumsum(firsts & opens, 1) + 1
            yield Windows(*map(torch.from_numpy, (ids[tokens], chunks, firsts, labels[owners[tokens[firsts]]])))
