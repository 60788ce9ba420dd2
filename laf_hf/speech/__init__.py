"""Captions from speech. Whisper and audio files need the `speech` extra."""

from laf_hf.speech.audio import read_audio
from laf_hf.speech.captioner import Caption, Captioner
from laf_hf.speech.recogniser import Heard, Listener, Recogniser, TimedWord
from laf_hf.speech.whisper import Whisper

__all__ = ["Caption", "Captioner", "Heard", "Listener", "Recogniser", "TimedWord", "Whisper", "read_audio"]
