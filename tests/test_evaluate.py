import json
import subprocess
import sys

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from laf_hf.decoding.row import Proposal
from laf_hf.metrics import latency


@pytest.mark.parametrize(
    ("reference", "al", "laal", "ap"), [(6, 3, 3, 30 / 36), (3, 1.5, 3, 30 / 18), (12, 3.75, 3.75, 30 / 72)]
)
def test_lags_worked_by_hand(reference, al, laal, ap):  # F14
    delays = [3, 4, 5, 6, 6, 6]
    assert latency.average_lagging(delays, 6, reference) == pytest.approx(al)
    assert latency.length_adaptive_average_lagging(delays, 6, reference) == pytest.approx(laal)
    assert latency.average_proportion(delays, 6, reference) == pytest.approx(ap)
    assert latency.differentiable_average_lagging(delays, 6) == pytest.approx(3)


def test_al_of_a_translation_that_ends_before_its_source():
    assert latency.average_lagging([2, 4], 10, 5) == pytest.approx(2)


@given(st.lists(st.integers(1, 20), min_size=1, max_size=20).map(sorted))
def test_dal_equals_its_recurrence(delays):
    pace, raised = 20 / len(delays), [delays[0]]
    for delay in delays[1:]:
        raised.append(max(delay, raised[-1] + pace))
    expected = sum(delay - index * pace for index, delay in enumerate(raised)) / len(delays)
    assert latency.differentiable_average_lagging(delays, 20) == pytest.approx(expected)


def evaluate_flags(folder, rows):
    _, source, _, reference = toy.write_corpus(folder, rows)
    return ["evaluate", "--model", toy.FORMAT_1, "--source", source, "--reference", reference, "--output-dir", folder]


def test_scores_equal_sacrebleus_and_the_logs_hold_each_line(laf, tmp_path):  # F13, F14, F18
    rows = [
        ("eins zwei drei vier fünf sechs", "one two three four five six"),
        ("", ""),
        ("acht\rneun\u2028null eins", "a b c d"),
        ("zwei drei vier", "e f g"),
    ]
    printed = laf(*evaluate_flags(tmp_path, rows), "--wait-k", 1, 3, "--policy", "full")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [(row["policy"], row["wait_k"]) for row in scores] == [("wait-k", 1), ("wait-k", 3), ("full", None)]
    assert [row["LAAL"] for row in scores] == pytest.approx([1, 3, 13 / 3])
    assert scores[1]["policy_unit"] == scores[1]["latency_unit"] == "word"
    assert "tok:13a" in scores[1]["signature"] and "length:reference" in scores[1]["signature"]
    assert f"{scores[1]['BLEU']:.2f}" in printed
    assert (tmp_path / "quality-lag.png").read_bytes().startswith(b"\x89PNG")

    log = [json.loads(line) for line in (tmp_path / "wait-3" / "instances.log").read_text().splitlines()]
    assert [item["delays"] for item in log] == [[3, 4, 5, 6, 6, 6], [], [3, 4, 4, 4], [3, 3, 3]]
    assert [item["source_length"] for item in log] == [6, 0, 4, 3]
    hypotheses = "".join(item["prediction"] + "\n" for item in log)
    command = [sys.executable, "-m", "sacrebleu", tmp_path / "train.target", "-m", "bleu", "chrf", "-b", "-w", "4"]
    theirs = json.loads(subprocess.run(command, input=hypotheses, capture_output=True, text=True, check=True).stdout)
    assert [scores[1]["BLEU"], scores[1]["chrF"]] == pytest.approx(theirs, abs=1e-4)
    assert 0 < scores[1]["BLEU"] < 80


@pytest.mark.parametrize(
    "flags, settings",
    [
        ("--policy align-att full --threshold 1 2", "align-att-1 align-att-2 full"),
        ("--wait-k 2 --policy local-agreement --threshold 3", "wait-2 local-agreement-3"),
        (
            "--policy local-agreement --threshold confidence=0.25 align-att=2",
            "confidence-0.25 align-att-2 local-agreement-2",
        ),
    ],
)
def test_each_dial_is_a_setting(laf, tmp_path, flags, settings):
    laf(*evaluate_flags(tmp_path, toy.pairs(3)), *flags.split())
    assert [row["setting"] for row in json.loads((tmp_path / "scores.json").read_text())] == settings.split()
    assert sorted(path.parent.name for path in tmp_path.glob("*/instances.log")) == sorted(settings.split())


def test_a_model_that_writes_nothing_has_no_lag(laf, tmp_path, monkeypatch):
    monkeypatch.setattr("laf_hf.decoding.engine.Engine._propose", lambda self, rows: [Proposal(2)] * len(rows))
    laf(*evaluate_flags(tmp_path, toy.pairs(3)))
    [row] = json.loads((tmp_path / "scores.json").read_text())
    assert (row["BLEU"], row["LAAL"], row["empty_outputs"]) == (0, None, 3)


def test_bad_input_writes_nothing(refused, tmp_path):
    flags = evaluate_flags(tmp_path, toy.pairs(3))
    assert "wait_k" in refused(*flags, "--wait-k", 3, 0)
    assert "its own scale" in refused(*flags, "--policy", "confidence", "align-att", "--threshold", 1)
    (tmp_path / "train.target").write_text("a\nb\nc\nd\n")
    assert "has 3 lines but" in refused(*flags)
    assert "holds no sentences" in refused(*evaluate_flags(tmp_path, []))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["train.source", "train.target"]
