"""Simultaneous translation with the Length-Aware Framework. Importing it registers the Auto classes."""

from transformers import AutoConfig, AutoModelForSeq2SeqLM

from laf_hf.configuration_laf import LafConfig
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.translator import Translator
from laf_hf.version import __version__

__all__ = ["LafConfig", "LafForSimultaneousTranslation", "Translator", "__version__"]

AutoConfig.register(LafConfig.model_type, LafConfig)
AutoModelForSeq2SeqLM.register(LafConfig, LafForSimultaneousTranslation)
