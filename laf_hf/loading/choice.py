"""Choosing a model for a language pair. docs/models.md gives the reasons for the order."""

import logging
from pathlib import Path
from typing import Any

from laf_hf.backends.base import Prompt
from laf_hf.errors import InputError, MissingLanguage
from laf_hf.loading.checkpoints import check_serves
from laf_hf.loading.location import Location
from laf_hf.text.languages import language_tag, short_code

logger = logging.getLogger(__name__)

AUTO = "auto"
BUNDLED = Path(__file__).parent.parent / "bundled" / "de-en"
_CANDIDATES = {
    "Helsinki-NLP/opus-mt-{source}-{target}": "Apache-2.0 or CC BY 4.0, as its card says",
    "facebook/m2m100_418M": "MIT",
    "google/madlad400-3b-mt": "Apache-2.0",
    "google-t5/t5-small": "Apache-2.0",
}


def locate(name: str | Path | None, prompt: Prompt, options: dict[str, Any]) -> Location:
    """Where the model is that the caller means. With no name and no whole pair, that is the bundled one."""
    source = prompt.source_lang
    target = prompt.target_lang
    is_bundled_pair = name is None and short_code(source or "de") == "de" and short_code(target or "en") == "en"
    if is_bundled_pair and None in (source, target):
        return Location(BUNDLED, options)
    if name is not None and (name != AUTO or Path(name).is_dir()):
        return Location(name, options)
    if source is None or target is None:
        missing = "source_lang" if source is None else "target_lang"
        raise MissingLanguage(missing, "a model can be chosen only for a whole pair, such as en and de")
    codes = {side: language_tag(f"{side}_lang", code) for side, code in (("source", source), ("target", target))}
    if codes["source"] == codes["target"]:
        raise InputError(f"source_lang and target_lang are both {codes['source']}")
    reasons = []
    for pattern, licence in _CANDIDATES.items():
        candidate = Location(pattern.format(**{side: code.partition("-")[0] for side, code in codes.items()}), options)
        try:
            check_serves(candidate, prompt)
        except (OSError, InputError) as error:
            reasons.append(f"{candidate} {'cannot be fetched' if isinstance(error, OSError) else 'lacks the pair'}")
            continue
        passed_over = f" ({'; '.join(reasons)})" if reasons else ""
        logger.warning("Using %s for %s to %s. Its licence is %s%s", candidate, source, target, licence, passed_over)
        return candidate
    if is_bundled_pair:
        logger.warning("Using the bundled model, a demonstration that fails on news and talks (%s)", "; ".join(reasons))
        return Location(BUNDLED, options)
    raise InputError(f"found no model for {source} to {target} ({'; '.join(reasons)}): name one")
