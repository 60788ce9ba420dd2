"""Any other recogniser that Transformers' speech pipeline takes: wav2vec2, Moonshine, Parakeet, Nemotron and so on."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers

from laf_hf.errors import InputError
from laf_hf.loading.location import Location
from laf_hf.speech.guesses import Guess, after_said
from laf_hf.speech.listener import Pace, WindowListener
from laf_hf.speech.recogniser import RATE
from laf_hf.speech.whisper import Whisper, most_tokens
from laf_hf.text.languages import base_code
from laf_hf.text.scripts import split_joined
from laf_hf.text.words import share_time

logger = logging.getLogger(__name__)

_PACE = Pace(cut_at_a_stop=5.0, cut_anywhere=15.0, cuts_at_words=False)
_SHORTEST_FRAME = 160  # samples
_DETECTOR = "openai/whisper-tiny"


class PipelineRecogniser:
    """A `Recogniser`. Such a model takes no prompt and gives no probabilities, so a word needs two runs that agree."""

    def __init__(self, pipeline: Any, prompts: dict[str, int], options: dict[str, Any]) -> None:
        self._pipeline = pipeline
        self._prompts = prompts
        self._options = options
        self._turn = Lock()  # a transducer keeps the state of a call on the model
        tokenizer = pipeline.tokenizer
        self._has_times = pipeline.type == "ctc" and isinstance(tokenizer, transformers.Wav2Vec2CTCTokenizer)
        self._special = re.compile("|".join([r"<[^<>\s]+>", *map(re.escape, tokenizer.all_special_tokens)]))
        self._has_case = any(self._special.sub("", piece).islower() for piece in tokenizer.get_vocab())

    @classmethod
    def from_pretrained(
        cls, name_or_path: str | Path, *, device: str | None = None, **options: Any
    ) -> "PipelineRecogniser":
        location = Location(name_or_path, options)
        location.check()
        location.announce_download("model.safetensors")
        name = str(name_or_path)
        reading = location.reading
        try:
            config = transformers.AutoConfig.from_pretrained(name, **reading)
        except ValueError as error:
            raise InputError(f"'{location}' is no speech recogniser that Transformers knows: {error}") from error
        loaders = {
            transformers.AutoModelForCTC: transformers.MODEL_FOR_CTC_MAPPING,
            transformers.AutoModelForTDT: transformers.MODEL_FOR_TDT_MAPPING,
            transformers.AutoModelForRNNT: transformers.MODEL_FOR_RNNT_MAPPING,
            transformers.AutoModelForSpeechSeq2Seq: transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
        }
        loader: Any = next((loader for loader, known in loaders.items() if type(config) in known), None)
        if loader is None:
            raise InputError(f"'{location}' is a model of type {config.model_type}, which is no speech recogniser")
        processor = transformers.AutoProcessor.from_pretrained(name, **reading)
        extractor: Any = getattr(processor, "feature_extractor", None)
        extractor = extractor or transformers.AutoFeatureExtractor.from_pretrained(name, **reading)
        tokenizer: Any = getattr(processor, "tokenizer", None)
        tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(name, **reading)
        pipeline = transformers.AutomaticSpeechRecognitionPipeline(
            _model(loader, location),
            extractor,
            tokenizer,
            device=torch.device(device or "cpu"),
        )
        for_detector = {key: options[key] for key in options.keys() - {"revision", "subfolder"}}
        recogniser = cls(pipeline, getattr(processor, "prompt_dictionary", {}), for_detector)
        recogniser._heard(np.zeros(RATE, np.float32), None)  # a package that it lacks is named now, not in mid-talk
        return recogniser

    def listen(self, language: str | None, terms: Sequence[str] = ()) -> WindowListener:
        if language is not None:
            self._prompt(language)
        return WindowListener(self, language, terms, _PACE, checks_language=False)

    def detect(self, audio: np.ndarray) -> tuple[str, float]:
        return self._detector.detect(audio)

    def is_music(self, audio: np.ndarray, language: str | None) -> bool:
        return False

    def transcribe(
        self, audio: np.ndarray, language: str, terms: Sequence[str], context: str, said: Sequence[str]
    ) -> list[Guess]:
        """As `Whisper.transcribe`. Only wav2vec2 and its kin give times. Other models' words share the audio's."""
        heard = self._heard(audio, language)
        spans = [(item["text"], *item["timestamp"]) for item in heard["chunks"]] if self._has_times else []
        guesses = []
        for text, start, end in spans or [(heard["text"], 0.0, len(audio) / RATE)]:
            parts = split_joined(self._special.sub("", text if self._has_case else text.lower()))
            words = [word if joined else f" {word}" for word, joined in parts]
            times = share_time((word for word, _ in parts), start, end)
            guesses += [Guess(word, *span, 0.0) for word, span in zip(words, times, strict=True)]
        return after_said(said, guesses)

    @cached_property
    def _detector(self) -> Whisper:
        logger.info("This recogniser cannot tell the language, so %s does; --source-lang spares that", _DETECTOR)
        return Whisper.from_pretrained(_DETECTOR, **self._options)

    def _heard(self, audio: np.ndarray, language: str | None) -> dict[str, Any]:
        settings: dict[str, Any] = {"return_timestamps": "word"} if self._has_times else {}
        if self._pipeline.type == "seq2seq":
            settings |= {"num_beams": 1, "max_new_tokens": most_tokens(audio, language)}
        elif self._pipeline.type == "tdt":  # a transducer also writes a blank for each frame
            settings |= {"max_new_tokens": most_tokens(audio, language) + len(audio) // _SHORTEST_FRAME}
        if (prompt := self._prompt(language) if language else self._prompts.get("auto")) is not None:
            settings |= {"prompt_ids": torch.tensor([prompt])}
        with self._turn:
            return self._pipeline({"raw": audio, "sampling_rate": RATE}, **settings)

    def _prompt(self, language: str) -> int | None:
        """A multilingual Nemotron is told the language. It may otherwise begin in another."""
        known = sorted(self._prompts, key=lambda code: (code.lower() != language.lower(), len(code)))
        code = next((code for code in known if code.partition("-")[0] == base_code(language)), None)
        if known and code is None:
            raise InputError(f"this recogniser does not know the language {language!r}")
        return None if code is None else self._prompts[code]


def _model(loader: Any, location: Location) -> Any:
    """Transformers fills missing weights with random values, and prints a table even if only training needs them."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        model, report = loader.from_pretrained(
            location.name, dtype="float32", output_loading_info=True, **location.reading
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise InputError(f"'{location}' has no weights for {missing[0]}, so it is not trained to transcribe")
    return model
