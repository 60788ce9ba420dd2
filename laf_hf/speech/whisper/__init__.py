"""Whisper as a `Recogniser`."""

from laf_hf.speech.whisper.recogniser import Whisper, most_tokens

__all__ = ["Whisper", "most_tokens"]
