"""Which of the field's ways of scoring applies."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from sacrebleu import BLEU

from laf_hf.text.languages import short_code

logger = logging.getLogger(__name__)

CONVENTIONS = ("simuleval", "paper")
TOKENIZERS = tuple(BLEU.TOKENIZERS)
# Languages that are written without spaces. Japanese has Han too, so its kana are looked for first.
_SCRIPTS = {
    "ja": "\u3040-\u30ff",
    "zh": "\u3400-\u9fff",
    "th": "\u0e00-\u0e7f",
    "lo": "\u0e80-\u0eff",
    "my": "\u1000-\u109f",
    "km": "\u1780-\u17ff",
}
_SCRIPT_SHARE = 0.25


@dataclass(frozen=True)
class Convention:
    """`paper` takes the hypothesis's length for R, and lower-cases for BLEU. `tokenizer` is sacreBLEU's."""

    name: str
    unit: str
    tokenizer: str

    def bleu(self) -> BLEU:
        if self.name == "paper":  # as multi-bleu.perl -lc
            return BLEU(lowercase=True, tokenize=self.tokenizer, smooth_method="none", force=True)
        return BLEU(tokenize=self.tokenizer)


def choose_convention(
    references: Sequence[str],
    language: str | None,
    name: str = "simuleval",
    unit: str | None = None,
    tokenizer: str | None = None,
) -> Convention:
    """Fill in what was not asked for. Where no target language is stated, the references' script tells."""
    language = short_code(language).partition("-")[0] if language else _language_of_script(" ".join(references))
    unit = unit or ("token" if name == "paper" else "word")
    if unit == "word" and language in _SCRIPTS:
        _warn_once("The target has no spaces, so lag in words means little: score it with --latency-unit char")
    if tokenizer is None:
        tokenizer = "none" if name == "paper" and _is_tokenised(references) else _tokenizer_for(language)
    convention = Convention(name, unit, tokenizer)
    try:
        convention.bleu()
    except RuntimeError as error:  # how sacreBLEU says that a tokenizer needs a package
        raise ValueError(f"the tokenizer {tokenizer} is not ready: {error}") from None
    return convention


def _tokenizer_for(language: str) -> str:
    plain = "char" if language in _SCRIPTS else "13a"
    if language not in ("ja", "ko"):
        return "zh" if language in ("zh", "yue") else plain
    try:
        BLEU(trg_lang=language)
    except RuntimeError:
        _warn_once(f"BLEU uses the tokenizer {plain}. For the usual {language}-mecab, install sacrebleu[{language}]")
        return plain
    return f"{language}-mecab"


def _language_of_script(text: str) -> str:
    least = _SCRIPT_SHARE * len(text)
    return next((code for code, script in _SCRIPTS.items() if len(re.findall(f"[{script}]", text)) > least), "und")


def _is_tokenised(lines: Sequence[str]) -> bool:
    """Whether most full stops at the ends of lines stand apart."""
    ends = [line.rstrip()[-2:] for line in lines if line.rstrip().endswith(".")]
    return 2 * ends.count(" .") > len(ends)


@cache
def _warn_once(message: str) -> None:
    """Validation scores again and again."""
    logger.warning(message)
