"""Whisper itself. Transformers and CTranslate2 are the oracles for our graphs."""

import json
import logging
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from helpers import toy
from helpers.tones import RATE

from laf_hf.evaluation.speech import word_error_rate
from laf_hf.speech import Whisper, audio, read_audio
from laf_hf.speech.whisper import on_onnx
from laf_hf.speech.whisper.alignment import cheapest_path
from laf_hf.speech.whisper.network import padded
from laf_hf.speech.whisper.on_ctranslate2 import CTranslate2Network
from laf_hf.speech.whisper.on_onnx import OnnxNetwork, sampled_window

TEXT = "Good morning and thank you for coming. Today we talk about the future of our city."


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    if not (program := shutil.which("espeak-ng")):
        pytest.skip("needs espeak-ng")
    path = tmp_path_factory.mktemp("speech") / "talk.wav"
    subprocess.run([program, "-v", "en-us", "-s", "150", "-w", path, TEXT], check=True)
    return np.concatenate(list(read_audio(path)))


@pytest.fixture(scope="module")
def whisper(whisper_tiny):
    return Whisper.from_pretrained(whisper_tiny)


@pytest.fixture(scope="module")
def processor(whisper_tiny):
    return transformers.WhisperProcessor.from_pretrained(whisper_tiny)


@pytest.fixture
def model(whisper_tiny):
    return transformers.WhisperForConditionalGeneration.from_pretrained(whisper_tiny).requires_grad_(False)


def spectrogram(processor, samples):
    return processor.feature_extractor(samples, sampling_rate=RATE, padding=False, return_tensors="np").input_features


def prompt_of(processor):
    marks = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return processor.tokenizer.convert_tokens_to_ids(marks)


@pytest.mark.download
def test_whisper_hears_speech_and_nothing_else(whisper, speech):
    times = np.arange(5 * RATE) / RATE
    chord = sum(np.sin(2 * np.pi * hertz * times) * np.exp(-3 * (times % 0.5)) for hertz in (262, 330, 392)) / 6
    sounds = np.concatenate([0 * times, np.random.default_rng(0).normal(0, 0.1, len(times)), chord, 0 * times])
    listener = whisper.listen("en-GB")
    pieces = audio.in_steps([sounds.astype(np.float32), speech], 2)
    words = [word for piece in pieces for word in listener.push(piece, False).words]
    words += listener.push(speech[:0], True).words
    assert word_error_rate("".join(word.text for word in words), TEXT) < 0.25 and words[0].start > 19
    with pytest.raises(ValueError, match="does not know the language 'tlh'"):
        whisper.listen("tlh")
    with pytest.raises(ValueError, match="must be a Whisper model"):
        Whisper.from_pretrained(toy.FORMAT_1)


@pytest.mark.download
def test_the_graphs_in_floats_give_what_transformers_gives(model, processor, speech):
    network = OnnxNetwork(model, processor.tokenizer, int8=False)
    mel = spectrogram(processor, speech)
    encoded = network.encode(mel)
    theirs = {"encoder_outputs": model.get_encoder()(torch.from_numpy(padded(mel, 3000)))}
    prompt = prompt_of(processor)
    tokens, no_speech = network.greedy(encoded, prompt, [], 50, [])
    assert tokens == model.generate(**theirs, language="en", task="transcribe")[0].tolist()
    assert network.greedy(encoded, prompt, tokens[:5], 4, [])[0] == tokens[5:9]
    assert network.greedy(encoded, prompt, tokens[:5], 1, [tokens[5]])[0] != tokens[5:6]

    logits = model(**theirs, decoder_input_ids=torch.tensor([prompt + tokens])).logits[0]
    assert network.next_logits(encoded, prompt + tokens) == pytest.approx(logits[-1].numpy(), abs=2e-3)
    assert no_speech == pytest.approx(logits[0].softmax(0)[50362].item(), rel=0.01)
    expected = logits[3:-1, :50257].softmax(1)[range(len(tokens)), tokens].numpy()
    assert network.align(encoded, prompt[:3], tokens, mel.shape[-1]).probabilities == pytest.approx(expected, abs=1e-3)


@pytest.mark.download
def test_sampled_silence_is_exact_where_its_states_are_all_alike(model, processor, speech, monkeypatch):
    mel = spectrogram(processor, speech)
    model.get_encoder().embed_positions.weight[mel.shape[-1] // 2 + 10 : -4] = 0
    network = OnnxNetwork(model, processor.tokenizer, int8=False)
    whole = network.encode(mel)
    monkeypatch.setattr(on_onnx, "_SAMPLED_WIDTHS", [network.width])
    sampled = network.encode(mel)
    assert sampled["audio_0"].shape[-1] < whole["audio_0"].shape[-1] / 3
    prompt = prompt_of(processor)
    assert network.next_logits(sampled, prompt) == pytest.approx(network.next_logits(whole, prompt), abs=2e-3)


@pytest.mark.parametrize("spoken", [1, 300, 1400, 1470, 1495, 1500])
def test_a_sampled_window_has_all_the_speech_and_stands_for_30_seconds(spoken):
    positions, counts = sampled_window(spoken)
    assert positions[:spoken].tolist() == list(range(spoken)) and set(counts[:spoken]) == {1}
    assert counts.sum() == 1500 and positions[-1] == 1499 and np.diff(positions).min() > 0


@pytest.mark.parametrize("seed", range(20))
def test_the_path_is_the_cheapest(seed):
    chance = np.random.default_rng(seed)
    costs = chance.normal(size=chance.integers(1, 9, 2))

    @cache
    def best(row, column):
        """The cost, and the columns at which the rows are entered."""
        if row == 0:
            return costs[0, : column + 1].sum(), (0,)
        above = (best(row - 1, at) for at in {column, max(0, column - 1)})
        ways = [(cost, (*starts, column)) for cost, starts in above] + ([best(row, column - 1)] if column else [])
        cost, starts = min(ways)
        return cost + costs[row, column], starts

    assert tuple(cheapest_path(costs)) == best(len(costs) - 1, costs.shape[1] - 1)[1]


@pytest.mark.download
def test_faster_whispers_folder_gives_the_same_words_at_the_same_times(whisper, whisper_tiny, speech, tmp_path):
    converter = pytest.importorskip("ctranslate2").converters.TransformersConverter
    folder = converter(str(whisper_tiny), copy_files=["tokenizer.json"]).convert(str(tmp_path / "faster"))
    faster = Whisper.from_pretrained(folder)
    said = [f" {word}" for word in TEXT.split()[:-4]]
    ours, theirs = (side.transcribe(speech, "en", (), " Hello.", said) for side in (whisper, faster))
    assert "".join(word.text for word in ours).strip() == "".join(word.text for word in theirs).strip() == TEXT
    assert [word.start for word in ours] == pytest.approx([word.start for word in theirs], abs=0.1)
    assert whisper.detect(speech)[0] == faster.detect(speech)[0] == "en"
    assert not whisper.is_music(speech, "en") and not faster.is_music(speech, "en")


@pytest.mark.download
def test_a_model_is_converted_for_ctranslate2_as_for_a_gpu(model, processor, speech):
    network = CTranslate2Network.converted(model, processor.tokenizer, torch.device("cpu"))
    tokens, _ = network.greedy(network.encode(spectrogram(processor, speech)), prompt_of(processor), [], 2, [])
    assert processor.tokenizer.decode(tokens[:2]) == " Good morning"


@pytest.mark.download
def test_a_distilled_model_runs_and_so_does_a_device_that_is_missing(model, processor, speech, tmp_path, caplog):
    model.model.decoder.layers = torch.nn.ModuleList(model.model.decoder.layers[:2])
    model.config.decoder_layers = 2
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert max(json.loads((tmp_path / "generation_config.json").read_text())["alignment_heads"])[0] >= 2
    caplog.set_level(logging.WARNING)
    words = Whisper.from_pretrained(tmp_path, device="mps").transcribe(speech[:RATE], "en", (), "", [" Good", " day"])
    assert [word.text for word in words[:2]] == [" Good", " day"] and "runs on the CPU" in caplog.text
