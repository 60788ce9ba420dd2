"""The ONNX graph against the torch network, and the integer products against exact ones."""

import json
import os
import subprocess
import sys

import numpy as np
import originals
import pytest
import torch
import toy

from laf_hf import Translator
from laf_hf.backends.native.backend import NativeBackend
from laf_hf.backends.native.onnx.graph import Graph
from laf_hf.backends.native.onnx.int8 import Int8Graph
from laf_hf.backends.native.onnx.passes import GraphPasses

pytestmark = pytest.mark.usefixtures("model_alone")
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
        for passes in (None, GraphPasses(translator.model.model, int8=False)):
            steps.clear()
            translator.runtime.passes = passes
            runs.append(([translator.translate(sources, **options) for options in settings], torch.cat(steps)))
        assert runs[0][0] == runs[1][0]
        torch.testing.assert_close(runs[0][1], runs[1][1], atol=1e-3, rtol=1e-4)

    steps, original = [], NativeBackend.score
    monkeypatch.setattr(NativeBackend, "score", score)
    return check


def multiplied(inputs, weight, signed=True):
    graph = Int8Graph()
    result = graph.product(graph.factor(graph.input("x"), signed), weight)
    return graph.program([result])({"x": inputs.numpy()})[0]


@pytest.mark.parametrize(
    "settings", [{}, {"gated_future": True}, {"length_aware": False}, {"encoder": "bidirectional"}], ids=str
)
def test_the_graph_is_our_network(agree, settings):
    agree(toy.translator(**settings), [*GERMAN, " ".join(toy.GERMAN * 4)], SETTINGS)  # the last outgrows the caches


@pytest.mark.parametrize("name", ["marian-separate", "m2m", "mbart", "t5", "flan"])
def test_the_graph_is_each_converted_network(agree, pretrained, name):
    translator = originals.converted(pretrained(name))
    translator.config.max_length_ratio, translator.config.max_length_margin = 1, 2
    agree(translator, ENGLISH, SETTINGS[:2])


def test_a_causal_graph_reads_a_task_prefix(agree, pretrained):
    translator = originals.converted(pretrained("t5"))
    translator.config.encoder = "causal"
    agree(translator, ENGLISH, SETTINGS[:1])


@pytest.mark.parametrize("signed", [True, False])
def test_a_product_is_close_and_each_row_has_its_own_scale(signed):
    torch.manual_seed(0)
    weight, inputs = torch.randn(48, 64), torch.randn(4, 64) * torch.tensor([[1e-3], [1], [1e4], [0]])
    inputs = inputs if signed else inputs.relu()
    exact, found = inputs @ weight.T, multiplied(inputs, weight, signed)
    assert ((found - exact).norm(dim=1) <= 0.025 * exact.norm(dim=1)).all()
    assert torch.equal(found[:1], multiplied(inputs[:1], weight, signed))


@pytest.mark.parametrize("signed", [True, False])
def test_the_largest_bytes_do_not_overflow(signed):
    found = multiplied(torch.ones(2, 64), torch.tensor([[1.0], [-1.0]]).repeat(1, 64), signed)
    np.testing.assert_allclose(found, [[64, -64]] * 2, rtol=1e-5)


def test_logits_keep_their_differences_beside_a_huge_channel():
    torch.manual_seed(0)
    sizes = torch.tensor([300.0, *[1] * 63])
    states, weight = torch.randn(8, 64) * sizes, torch.randn(200, 64) / sizes + 5
    graph = Int8Graph()
    [found] = graph.program([graph.logits(graph.input("x"), sizes, weight, None)])({"x": states.numpy()})
    exact = states @ weight.T
    assert (found - exact).std(1).max() < 0.03 * exact.std(1).min() < (multiplied(states, weight) - exact).std(1).min()


def test_a_program_updates_in_place_and_its_results_outlive_later_runs():
    graph = Graph()
    table = graph.node("ScatterND", graph.input("table"), [[1]], graph.input("new"))
    program, memory = graph.program([graph.node("Neg", table)], {"table": table}), np.zeros(2, dtype=np.float32)
    results = [program({"table": memory, "new": np.float32([value])})[0] for value in (1, 2, 3)]
    assert [result.tolist() for result in results] == [[0, -1], [0, -2], [0, -3]]
    assert memory.tolist() == [0, 3]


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
    monkeypatch.setitem(sys.modules, "laf_hf.backends.native.onnx.passes", None)
    assert "`int8` extra" in refused("translate", os.devnull, "--quantize", "int8")


def test_the_runtime_stores_no_device_id(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    code = "import runpy, sys; runpy.run_path(sys.argv[1]); import onnxruntime"
    command = [sys.executable, "-c", code, toy.ROOT / "laf_hf" / "backends" / "native" / "onnx" / "__init__.py"]
    subprocess.run(command, env=environment | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path)), check=True)
    assert not list(tmp_path.iterdir())
