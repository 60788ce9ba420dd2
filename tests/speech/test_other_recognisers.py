"""Recognisers other than Whisper, against what Transformers' own pipeline gives."""

import json
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from helpers import tones, toy
from helpers.tones import RATE
from tokenizers import Tokenizer, decoders, models

from laf_hf.speech import Captioner
from laf_hf.speech.guesses import Guess, after_said
from laf_hf.speech.pipeline import PipelineRecogniser
from laf_hf.speech.recogniser import load_recogniser

PIECES = ["<unk>", *(f"▁{word}" for word in toy.ENGLISH), "<s>", "</s>", "<pad>"]
SHAPE = {"hidden_size": 16, "intermediate_size": 16}
ENCODER = SHAPE | {"num_hidden_layers": 1, "num_attention_heads": 2, "subsampling_conv_channels": 4}
TRANSDUCER = {"vocab_size": 14, "pad_token_id": 13, "blank_token_id": 13, "decoder_hidden_size": 8}


def saved(kind, folder):
    torch.manual_seed(0)
    pieces = Tokenizer(models.WordLevel({piece: at for at, piece in enumerate(PIECES)}, "<unk>"))
    pieces.decoder = decoders.Metaspace()
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=pieces, **special)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    if kind == "wav2vec2":
        folder.mkdir()
        (folder / "vocab.json").write_text(json.dumps({piece: at for at, piece in enumerate(["<pad>", *"|ABC"])}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
        sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "conv_dim": [4] * 7, "vocab_size": 5}
        model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**SHAPE, **sizes))
    elif kind == "moonshine":
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, **special)
        sizes = {
            f"{side}_num_{part}": 1 for side in ("encoder", "decoder") for part in ("hidden_layers", "attention_heads")
        }
        ids = {"vocab_size": 14, "decoder_start_token_id": 1, "bos_token_id": 11, "eos_token_id": 12}
        model = transformers.MoonshineForConditionalGeneration(transformers.MoonshineConfig(**SHAPE, **sizes, **ids))
    else:
        extractor = getattr(
            transformers, "ParakeetFeatureExtractor" if "Parakeet" in kind else "NemotronAsrStreamingFeatureExtractor"
        )()
        model_class = getattr(transformers, kind)
        settings = {"vocab_size": 14, "pad_token_id": 13} if "CTC" in kind else TRANSDUCER
        model = model_class(
            model_class.config_class(encoder_config=ENCODER | {"num_mel_bins": extractor.feature_size}, **settings)
        )
        model.generation_config.decoder_start_token_id = 13
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear) and layer.out_features == 14 and layer.bias is not None:
            layer.bias.data[1:11] += 1  # or it might write only blanks
    for part in (model, tokenizer, extractor):
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    "kind",
    [
        "wav2vec2",
        "moonshine",
        "ParakeetForCTC",
        "ParakeetForTDT",
        "NemotronAsrStreamingForRNNT",
        "Nemotron3_5AsrForRNNT",
    ],
)
def test_a_phrase_gets_the_words_of_the_pipeline(kind, tmp_path, monkeypatch):
    tones.install(monkeypatch)
    recogniser = load_recogniser(saved(kind, tmp_path / "model"))
    sound = np.random.default_rng(0).normal(0, 0.2, 16 * 512).astype(np.float32)
    settings = {"num_beams": 1, "max_new_tokens": 14} if kind == "moonshine" else {}
    settings |= {"max_new_tokens": 65} if kind.endswith(("TDT", "RNNT")) else {}
    settings |= {"prompt_ids": torch.tensor([0])} if "3_5" in kind else {}
    parts = {name: getattr(recogniser._pipeline, name) for name in ("model", "tokenizer", "feature_extractor")}
    theirs = transformers.pipeline("automatic-speech-recognition", **parts)
    expected = theirs(sound, **settings)["text"].lower().replace("<unk>", "").split()
    assert [guess.text.strip() for guess in recogniser.transcribe(sound, "en", (), "", ())] == expected != []
    found = Captioner(recogniser, source_lang="en", repair=False).push(sound, final=True)
    assert found[0].text == expected[0] and all(0 <= item.start <= item.end <= 0.52 for item in found)


def test_a_model_that_has_no_output_layer_is_refused(tmp_path):
    folder = saved("wav2vec2", tmp_path / "model")
    transformers.Wav2Vec2Model.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(ValueError, match="no weights for lm_head.bias, so it is not trained to transcribe"):
        load_recogniser(folder)


def test_a_translator_is_refused_by_its_type(pretrained):
    with pytest.raises(ValueError, match="type t5, which is no speech recogniser"):
        load_recogniser(pretrained("flan"))


@pytest.mark.parametrize(("seed", "largest"), [(0, 0.3), (1, 2), (2, 100)])
def test_a_model_with_no_times_and_no_forcing_gives_each_word_once(monkeypatch, seed, largest):
    ears, chance = tones.install(monkeypatch), random.Random(seed)

    class Pipeline:
        type = "tdt"
        tokenizer = SimpleNamespace(all_special_tokens=[], get_vocab=lambda: ["a"])

        def __call__(self, inputs, **_):
            return {"text": "".join(guess.text for guess in ears.transcribe(inputs["raw"], "de", (), "", ()))}

    numbers = [number for _ in range(9) for number in chance.sample(range(10), 10)] + [None] * 4 + [1, 2]
    listener, samples, words = PipelineRecogniser(Pipeline(), {}, {}).listen("de"), tones.spoken(numbers), []
    while len(samples):
        piece, samples = np.split(samples, [chance.randint(1, round(largest * RATE))])
        heard = listener.push(piece, final=not len(samples))
        words += heard.words
        assert not heard.missed
    assert [word.text.strip() for word in words] == [toy.GERMAN[number] for number in numbers if number is not None]
    assert max(ears.lengths) <= 28


@pytest.mark.parametrize(
    ("said", "heard", "new"),
    [
        ("a red", "already existing models", "existing models"),
        ("I scream", "ice cream is cold", "is cold"),
        ("one two", "", ""),
    ],
)
def test_words_that_went_out_are_not_given_again_when_they_are_heard_otherwise(said, heard, new):
    guesses = [Guess(f" {word}", at, at + 1, 0.0) for at, word in enumerate(heard.split())]
    found = after_said([f" {word}" for word in said.split()], guesses)
    assert [guess.text.strip() for guess in found] == [*said.split(), *new.split()]
