import itertools
import json
import shutil
import subprocess
import sys

import pytest
import sacrebleu
from helpers import fake, toy

from laf_hf.cli.main import main
from laf_hf.evaluation.simulation import Simulation
from laf_hf.policies import Action

ALONE = ("--no-repair", "--no-guards")


def evaluate_flags(folder, rows):
    _, source, _, reference = toy.write_corpus(folder, rows)
    return ["evaluate", "--model", toy.FORMAT_1, "--source", source, "--reference", reference, "--output-dir", folder]


def test_scores_equal_sacrebleus_and_the_logs_hold_each_line(laf, tmp_path):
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
def test_each_threshold_is_a_setting(laf, tmp_path, flags, settings):
    laf(*evaluate_flags(tmp_path, toy.pairs(3)), *flags.split())
    assert [row["setting"] for row in json.loads((tmp_path / "scores.json").read_text())] == settings.split()
    assert sorted(path.parent.name for path in tmp_path.glob("*/instances.log")) == sorted(settings.split())


def test_a_model_that_writes_nothing_has_no_lag(laf, tmp_path, monkeypatch):
    fake.install(monkeypatch, [])
    laf(*evaluate_flags(tmp_path, toy.pairs(3)), *ALONE)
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


def rows_in(folder):
    return json.loads((folder / "scores.json").read_text())


def log_in(folder, setting="wait-3"):
    return [json.loads(line) for line in (folder / setting / "instances.log").read_text().splitlines()]


def test_the_share_kept_is_against_whole_sentences_asked_for_or_not(laf, tmp_path):
    pairs = [("Er hat das Buch nicht gelesen.", "He has not read the book."), ("Ein Hund läuft.", "A dog runs.")]
    flags = [flag for flag in evaluate_flags(tmp_path, pairs) if flag not in ("--model", toy.FORMAT_1)]
    printed = laf(*flags, "--wait-k", 1)
    [alone] = rows_in(tmp_path)
    laf(*flags, "--wait-k", 1, "--policy", "full")
    early, full = rows_in(tmp_path)
    assert alone == early and early["BLEU_kept"] == early["BLEU"] / full["BLEU"] != full["BLEU_kept"] == 1
    assert f"{early['BLEU_kept']:.1%}" in printed
    header, *lines = (line.split("\t") for line in (tmp_path / "scores.tsv").read_text().splitlines())
    assert [float(line[header.index("LAAL")]) for line in lines] == [round(row["LAAL"], 3) for row in (early, full)]


def test_several_references_equal_sacrebleus(laf, tmp_path):
    flags = evaluate_flags(tmp_path, [("eins zwei drei vier", "one two a b c"), ("acht neun", " eight nine ")])
    (tmp_path / "second").write_text("x two three four\r\nz\r\n")
    laf(*flags, "--reference", tmp_path / "second")
    [row], references = rows_in(tmp_path), [["one two a b c", "eight nine"], ["x two three four", "z"]]
    assert row["BLEU"] == sacrebleu.corpus_bleu(["one two three four", "eight nine"], references).score
    assert "nrefs:2" in row["signature"] and row["AP"] == pytest.approx((15 / 20 + 1) / 2)
    assert json.loads(laf("score", tmp_path / "wait-3", "--json"))[0].items() - row.items() == {
        ("log", str(tmp_path / "wait-3" / "instances.log"))
    }


def test_the_papers_convention_counts_tokens_and_ignores_case(laf, tmp_path):
    translator = toy.translator(unit="token")
    translator.save_pretrained(tmp_path / "model")
    source = "eins zwei drei vier"
    text = translator.translate(source, repair=False, guards=False)[0].text
    laf(*evaluate_flags(tmp_path, [(source, "x")]), "--model", tmp_path / "model", "--convention", "paper", *ALONE)
    [row], batch = rows_in(tmp_path), toy.batch([source])
    delays = translator.model.generate(**batch, return_dict_in_generate=True).delays[0].tolist()
    size = batch["input_ids"].shape[1]
    assert text and row["AP"] == pytest.approx(sum(delays) / size / len(delays)) and row["AL"] == row["LAAL"]
    assert "unit:token|length:hypothesis|convention:paper" in row["signature"]

    laf(*evaluate_flags(tmp_path, [(source, "ONE TWO THREE FOUR .")]), "--convention", "paper")
    [row] = rows_in(tmp_path)
    assert row["BLEU"] == pytest.approx(100 * 2.718281828 ** (1 - 5 / 4))
    assert "case:lc|eff:no|tok:none|smooth:none" in row["signature"]


def test_chinese_gets_its_tokenizer_and_a_delay_for_each_character(laf, tmp_path, monkeypatch, caplog):
    toy.scripted(monkeypatch, toy.ids_of("今天天气真好")).save_pretrained(tmp_path / "model")
    flags = [*evaluate_flags(tmp_path, [("eins zwei drei vier", "今天天气很好")]), "--model", tmp_path / "model"]
    printed = laf(*flags, "--latency-unit", "char", "--target-lang", "zho_Hans")
    assert rows_in(tmp_path)[0]["BLEU"] > 50 and "tok:zh" in printed and "unit:char" in printed
    assert log_in(tmp_path)[0]["delays"] == [3, 4, 4, 4, 4, 4] and "no spaces" not in caplog.text
    assert "tok:zh" in laf(*flags)
    assert log_in(tmp_path)[0]["delays"] == [4] and "--latency-unit char" in caplog.text


def test_time_spent_computing_adds_to_its_own_lags_only(laf, tmp_path, monkeypatch):
    flags = evaluate_flags(tmp_path, [("eins zwei drei vier", "one two three four")])
    laf(*flags)
    [plain] = rows_in(tmp_path)
    monkeypatch.setattr("laf_hf.evaluation.simulation.perf_counter", itertools.count(step=0.05).__next__)
    # At 40 words a second, each word's 50 ms are two words' time, so a queue builds up.
    for rate, elapsed in ((2, [3.1, 4.1, 4.1, 4.1]), (40, [7, 9, 9, 9])):
        laf(*flags, "--speaking-rate", rate)
        [row] = rows_in(tmp_path)
        assert log_in(tmp_path)[0]["elapsed"] == pytest.approx(elapsed)
        assert row.items() >= {name: plain[name] for name in plain.keys() - {"signature"}}.items()
        assert row["DAL_CA"] > row["DAL"] and row["word_ms_median"] == row["word_ms_p99"] == 50
        [again] = json.loads(laf("score", tmp_path / "wait-3", "--json"))
        assert again.pop("log") and again.items() <= row.items() and f"words/s:{rate}" in again["signature"]


def test_an_interrupted_run_keeps_its_lines_and_resumes(laf, tmp_path, monkeypatch):
    flags, log = evaluate_flags(tmp_path, toy.pairs(9)), tmp_path / "wait-3" / "instances.log"
    laf(*flags)
    whole, scores = log.read_bytes(), rows_in(tmp_path)
    log.unlink()
    instances, starts = Simulation.instances, []

    def interrupted(self, policy, start, *rest):
        starts.append(start)
        for number, instance in enumerate(instances(self, policy, start, *rest)):
            if number == 5 and len(starts) == 1:
                assert len(log.read_bytes().splitlines()) == 5
                raise KeyboardInterrupt
            yield instance

    monkeypatch.setattr(Simulation, "instances", interrupted)
    assert main(list(map(str, flags))) == 130
    log.write_bytes(log.read_bytes()[:-1])  # cut short before its line end
    laf(*flags)
    assert starts == [0, 4, 9] and log.read_bytes() == whole and rows_in(tmp_path) == scores

    laf(*evaluate_flags(tmp_path, [*toy.pairs(2), ("acht", "eight")]))
    assert starts[3:] == [2, 2] and len(log_in(tmp_path)) == 3
    laf(*flags, "--num-beams", 2)
    assert starts[5:] == [0, 0]


def test_other_weights_under_the_same_name_start_afresh(laf, tmp_path):
    texts = []
    for seed in (0, 1):
        toy.translator(seed=seed).save_pretrained(tmp_path / "model")
        laf(*evaluate_flags(tmp_path, toy.pairs(1)), "--model", tmp_path / "model")
        texts.append(log_in(tmp_path)[0]["prediction"])
    assert texts[0] != texts[1]


def test_a_model_that_never_ends_and_a_policy_that_never_writes_both_finish(laf, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("laf_hf.policies.Confidence.decide", lambda *_: Action.READ)
    toy.scripted(monkeypatch, toy.ids_of("one ") * 99).save_pretrained(tmp_path / "model")
    flags = [*evaluate_flags(tmp_path, [("eins zwei drei", "a")]), "--model", tmp_path / "model"]
    laf(*flags, "--wait-k", 1, "--policy", "confidence", *ALONE)
    assert [row["length_limited"] for row in rows_in(tmp_path)] == [1, 1] and "cut 1 translations" in caplog.text
    assert set(log_in(tmp_path, "confidence-0.5")[0]["delays"]) == {3}


def test_several_models_each_take_the_settings_that_fit(laf, refused, tmp_path):
    monotonic = tmp_path / "=[red]$x^$"
    toy.translator(schedule="mma-il").save_pretrained(monotonic)
    flags = evaluate_flags(tmp_path, toy.pairs(2))
    laf(*flags, "--model", toy.FORMAT_1, monotonic, "--threshold", 0.3, 0.6)
    found = [(row["model"], row["setting"]) for row in rows_in(tmp_path)]
    assert found == [("format-1", "wait-3"), ("red__x__", "mma-0.3"), ("red__x__", "mma-0.6")]
    assert all(len(log_in(tmp_path / model, setting)) == 2 for model, setting in found)
    twin = shutil.copytree(toy.FORMAT_1, tmp_path / "format-1" / "format-1")
    laf(*flags, "--model", toy.FORMAT_1, twin)
    assert [row["model"] for row in rows_in(tmp_path)] == ["1-format-1", "2-format-1"]
    assert "trained with --policy mma-il" in refused(*flags, "--policy", "mma")
    assert "--speaking-rate" in refused(*flags, "--speaking-rate", "nan")
