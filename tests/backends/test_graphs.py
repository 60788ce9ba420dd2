"""The ONNX graph against the torch network, and the integer products against exact ones."""

import json
import os
import subprocess
import sys
from copy import deepcopy
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import originals, toy
from helpers.originals import ALONE

from laf_hf import InputError, Translator
from laf_hf.backends.base import Needs, Prompt, Source
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.passes import Passes
from laf_hf.backends.onnx.attention import CacheByHead, cache_feed
from laf_hf.backends.onnx.float_graph import FloatGraph
from laf_hf.backends.onnx.graph import BoundProgram, Graph, Int8Graph
from laf_hf.backends.onnx.passes import GraphPasses
from laf_hf.source.punctuator import bundled_punctuator

GERMAN = [source for source, _ in toy.pairs(7, seed=3)]
ENGLISH = [target for _, target in toy.pairs(5, seed=3)]
SETTINGS = [{"wait_k": 2}, {"policy": "stability"}, {"wait_k": 4, "num_beams": 3}]


@pytest.fixture
def agree(monkeypatch):
    """Checks that with float products in the graph, every step's logits are torch's."""

    def score(*arguments):
        scores = original(*arguments)
        steps.append(scores.logits.clone())
        return scores

    def check(translator, sources, settings):
        runs = []
        on_torch = Translator(translator.model, translator.tokenizer)
        on_graph = Translator(translator.model, translator.tokenizer)
        on_graph.runtime.use_graph()
        for each, kind in ((on_torch, Passes), (on_graph, GraphPasses)):
            assert type(each.runtime.backend().decoder.passes) is kind
            steps.clear()
            runs.append(([each.translate(sources, **options, **ALONE) for options in settings], torch.cat(steps)))
        assert runs[0][0] == runs[1][0]
        torch.testing.assert_close(runs[0][1], runs[1][1], atol=1e-3, rtol=1e-4)

    steps = []
    original = NativeBackend.score
    monkeypatch.setattr(NativeBackend, "score", score)
    return check


def multiplied(inputs, weight, signed=True, bias=None):
    """Unless `signed`, the inputs go through a layer that only adds `bias`, and a ReLU."""
    graph = Int8Graph()
    factor = graph.factor(graph.input("x", 2))
    result = graph.product(factor if signed else graph.rectified(factor, torch.eye(inputs.shape[1]), bias), weight)
    return torch.from_numpy(graph.program([result])({"x": inputs.numpy()})[0])


@pytest.mark.parametrize(
    "settings", [{}, {"gated_future": True}, {"length_aware": False}, {"encoder": "bidirectional"}], ids=str
)
def test_the_graph_is_our_network(agree, settings):
    agree(toy.translator(**settings), [*GERMAN, " ".join(toy.GERMAN * 4)], SETTINGS)  # the last outgrows the caches


@pytest.mark.parametrize("name", ["marian-separate", "m2m", "mbart", "t5", "flan"])
def test_the_graph_is_each_converted_network(agree, pretrained, name):
    translator = originals.converted(pretrained(name))
    translator.config.max_length_ratio = 1
    translator.config.max_length_margin = 2
    agree(translator, ENGLISH, SETTINGS[:2])


@pytest.fixture
def poisoned_caches(monkeypatch):
    """Fresh memory may hold anything, and no mask hides a NaN."""

    def poisoned(cache, capacity):
        allocate(cache, capacity)
        cache.array.fill(np.nan)

    allocate = CacheByHead._allocate
    monkeypatch.setattr(CacheByHead, "_allocate", poisoned)


@pytest.mark.usefixtures("poisoned_caches")
@pytest.mark.parametrize("settings", [{"d_model": 32, "gated_future": True}, {"d_model": 24}], ids=str)
def test_a_step_attends_in_the_cache_and_never_to_memory_that_it_has_not_written(agree, settings, monkeypatch):
    def feeding(*arguments):
        feed, tables = cache_feed(*arguments)
        ways.update(feed.get("source_in_place", ()))
        return feed, tables

    ways = set()
    monkeypatch.setattr("laf_hf.backends.onnx.passes.cache_feed", feeding)
    agree(toy.translator(**settings, attention_heads=4), GERMAN, [{"wait_k": 1}, {"policy": "align-att"}])
    assert ways == ({True, False} if settings["d_model"] == 32 else {False})  # the kernel takes no head of width 6


@pytest.mark.usefixtures("poisoned_caches")
@pytest.mark.parametrize("encoder", ["causal", "bidirectional"])
@pytest.mark.parametrize("tokens", [66, 73, 130, 135])
def test_a_long_sentence_keeps_its_scores_when_others_give_their_memory_back(encoder, tokens, monkeypatch):
    monkeypatch.setattr("laf_hf.backends.native.backend._SPARE_BYTES", 0)
    model = toy.model(encoder=encoder, length_aware=False, d_model=32, attention_heads=4, max_source_length=256).eval()
    ids = np.random.default_rng(tokens).integers(4, model.config.vocab_size, (12, tokens)).tolist()
    units = list(range(1, tokens + 1))

    def scores(backend, others):
        slots = [backend.open(Prompt()) for _ in range(others + 1)]
        own = ids[-len(slots) :]
        backend.read(slots, [Source(row, [], True, units, units) for row in own])
        backend.score(slots, [row[:-3] for row in own], [0] * len(slots), [Needs()] * len(slots))
        before = backend.source.caches[0].bytes_touched
        for slot in slots[:-1]:
            backend.close(slot)
        assert (backend.source.caches[0].bytes_touched < before) == (others > 0)
        return backend.score(slots[-1:], [own[-1][:-1]], [tokens - 3], [Needs()]).logits

    with torch.inference_mode():
        graph = GraphPasses(model.model, GraphPasses.compile(model.model, int8=False))
        torch.testing.assert_close(
            scores(NativeBackend(model, graph), 11), scores(NativeBackend(model), 0), atol=1e-4, rtol=1e-4
        )


def test_a_causal_graph_reads_a_task_prefix(agree, pretrained):
    translator = originals.converted(pretrained("t5"))
    translator.config.encoder = "causal"
    agree(translator, ENGLISH, SETTINGS[:1])


@pytest.mark.parametrize(("signed", "bias"), [(True, None), (False, None), (False, torch.full([64], -1e-4))])
def test_a_product_is_close_and_each_row_has_its_own_scale(signed, bias):
    torch.manual_seed(0)
    weight = torch.randn(48, 64)
    inputs = torch.randn(4, 64) * torch.tensor([[1e-3], [1], [1e4], [0]])
    inputs = torch.cat([inputs, -inputs.abs()])
    exact = (inputs if signed else (inputs if bias is None else inputs + bias).relu()) @ weight.T
    found = multiplied(inputs, weight, signed, bias)
    assert ((found - exact).norm(dim=1) <= 0.025 * exact.norm(dim=1)).all()
    assert torch.equal(found[:1], multiplied(inputs[:1], weight, signed, bias))


@pytest.mark.parametrize("signed", [True, False])
def test_the_largest_bytes_do_not_overflow(signed):
    found = multiplied(torch.ones(2, 64), torch.tensor([[1.0], [-1.0]]).repeat(1, 64), signed)
    np.testing.assert_allclose(found, [[64, -64]] * 2, rtol=1e-5)


def test_logits_keep_their_differences_beside_a_huge_channel():
    torch.manual_seed(0)
    sizes = torch.tensor([300.0, *[1] * 63])
    states = torch.randn(8, 64) * sizes
    weight = torch.randn(200, 64) / sizes + 5
    graph = Int8Graph()
    program = graph.program([graph.logits(graph.input("x", 2), sizes, weight, None)])
    found = torch.from_numpy(program({"x": states.numpy()})[0])
    exact = states @ weight.T
    assert (found - exact).std(1).max() < 0.03 * exact.std(1).min() < (multiplied(states, weight) - exact).std(1).min()


def test_a_program_updates_in_place_and_its_results_outlive_later_runs():
    graph = Graph()
    table = graph.node("ScatterND", graph.input("table", 2), [[1]], graph.input("new", 2))
    call = BoundProgram(graph.program([graph.node("Neg", table)], {"table": table}))
    memory = np.zeros((1, 1, 2), dtype=np.float32)
    results = [
        call({"new": np.float32([[value]])}, {"table": memory.reshape(2, 1)}, [(2, 1)])[0] for value in (1, 2, 3)
    ]
    assert [result.ravel().tolist() for result in results] == [[0, -1], [0, -2], [0, -3]]
    assert memory.ravel().tolist() == [0, 3]


def test_a_loaded_model_runs_on_a_graph_that_follows_its_weights():
    loaded = Translator.from_pretrained(toy.FORMAT_1)
    assert isinstance(loaded.runtime.backend().decoder.passes, GraphPasses)
    loaded.config.encoder = "bidirectional"
    before = loaded.translate(GERMAN)
    model = loaded.model
    assert before == Translator(model, loaded.tokenizer).translate(GERMAN) == deepcopy(loaded).translate(GERMAN)
    model.model.decoder[0].ffn_out.weight.data *= -20
    assert before != loaded.translate(GERMAN) == Translator(model, loaded.tokenizer).translate(GERMAN)
    model.double()
    assert loaded.translate(GERMAN) == Translator(model, loaded.tokenizer).translate(GERMAN)


def test_a_trained_model_keeps_its_words_and_saves_its_exact_weights(learned, tmp_path):
    quantised = Translator.from_pretrained(toy.FORMAT_1, quantize="int8")
    assert quantised.translate(GERMAN) == learned.translate(GERMAN)
    assert [word.text for word in toy.feed(quantised.stream(), GERMAN[0])] == learned.translate(GERMAN[0])[0].words
    quantised.save_pretrained(tmp_path)
    saved = Translator.from_pretrained(tmp_path).model.state_dict()
    assert all(torch.equal(tensor, saved[name]) for name, tensor in learned.model.state_dict().items())


def test_an_exact_log_is_not_resumed_as_a_quantised_one(laf, tmp_path):
    for name, lines in zip(("de", "en"), zip(*toy.pairs(3), strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
    command = ["evaluate", "--model", toy.FORMAT_1, "--source", tmp_path / "de", "--reference", tmp_path / "en"]
    runs = set()
    for flags in ([], ["--quantize", "int8"]):
        laf(*command, "--policy", "full", "--output-dir", tmp_path / "out", *flags)
        runs |= {json.loads(line)["run"] for line in (tmp_path / "out/full/instances.log").read_text().splitlines()}
    assert len(runs) == 2


def test_what_it_cannot_do_is_refused(tmp_path, refused, monkeypatch):
    with pytest.raises(ValueError, match="quantize must be int8, not 'int4'"):
        Translator.from_pretrained("nobody/nothing", quantize="int4")
    with pytest.raises(ValueError, match="MMA"):
        Translator.from_pretrained(toy.FORMAT_2, quantize="int8")
    with pytest.raises(ValueError, match="float32 on the CPU"):
        Translator.from_pretrained(device="meta", quantize="int8")
    files = ["--source", "a", "--reference", "b", "--output-dir", tmp_path]
    assert "does not apply" in refused("analyze", *files, "--quantize", "int8")
    monkeypatch.setitem(sys.modules, "laf_hf.backends.onnx.passes", None)
    assert "`int8` extra" in refused("translate", os.devnull, "--quantize", "int8")


def test_the_runtime_stores_no_device_id(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    code = "import runpy, sys; runpy.run_path(sys.argv[1]); import onnxruntime"
    command = [sys.executable, "-c", code, toy.ROOT / "laf_hf" / "backends" / "onnx" / "__init__.py"]
    subprocess.run(command, env=environment | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path)), check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("language", ["en", "de"])
def test_a_punctuators_graph_is_its_network(language):
    punctuator = bundled_punctuator(language)
    words = "so this is what we did und dann haben wir supercalifragilistic".split() * 5
    for size in (1, 7, 55):
        with mock.patch.object(punctuator, "forward", side_effect=AssertionError("it ran on torch")):
            cache = punctuator.read(words[: size - 1])[1] if size > 1 else None
            found, found_cache = punctuator.read(words[:size], cache)
        with mock.patch.object(FloatGraph, "of", return_value=None):
            expected, expected_cache = punctuator.read(words[:size], cache)
            assert abs(found_cache - expected_cache).max() < 1e-3
            for ours, exact in zip(found, expected, strict=True):
                assert [*ours.marks, *ours.cases] == pytest.approx([*exact.marks, *exact.cases], abs=1e-4)


def test_a_network_that_no_graph_supports_is_tried_once_and_its_weights_are_not_read(monkeypatch):
    monkeypatch.setattr("laf_hf.backends.onnx.float_graph._checksum", mock.Mock(side_effect=AssertionError))
    graph = FloatGraph(may_change=True)
    make = mock.Mock(side_effect=InputError("unsupported"))
    assert [graph.of(torch.nn.Linear(2, 2), make) for _ in range(2)] == [None, None]
    make.assert_called_once()


def test_a_program_keeps_weights_of_its_own():
    graph = Graph()
    table = torch.ones(64, 64)
    program = graph.program([graph.node("Gather", table, graph.input("rows", 1, dtype=np.int64))])
    table.zero_()
    assert program({"rows": np.arange(64)})[0].all()
