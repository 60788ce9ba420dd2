"""`--metrics`, with metrics that `evaluate.load` finds on disk, and the tables and figures for a paper."""

import json
import re

import numpy as np
import pytest
import sacrebleu
import yaml
from helpers import toy

from laf_hf.evaluation.curves import resampled_metric
from laf_hf.evaluation.extra_metrics import load_metrics
from laf_hf.evaluation.instances import Instance
from laf_hf.evaluation.latex import tabular

SCRIPT = """
import datasets
import evaluate
import sacrebleu
TEXT = datasets.Value("string")
class Own(evaluate.Metric):
    def _info(self):
        return evaluate.MetricInfo(description="", citation="", features=datasets.Features({features}))
    def _compute(self, {arguments}):
        {body}
"""
# One in the form of COMET, and one in that of the corpus metrics.
FORMS = {
    "lengths": {
        "features": "dict(sources=TEXT, predictions=TEXT, references=TEXT)",
        "arguments": "sources, predictions, references, scale=1",
        "body": "scores = [scale * len(p) / len(s + r) for s, p, r in zip(sources, predictions, references)]; "
        "return dict(scores=scores, mean_score=sum(scores) / len(scores), most=max(scores))",
    },
    "edits": {
        "features": "dict(predictions=TEXT, references=datasets.Sequence(TEXT))",
        "arguments": "predictions, references",
        "body": "return dict(name='TER', score=sacrebleu.corpus_ter(predictions, list(zip(*references))).score)",
    },
}
PAIRS = [(source, target + " ten" * (number % 3)) for number, (source, target) in enumerate(toy.pairs(12, seed=5))]


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    for name, parts in FORMS.items():
        (folder / f"{name}.py").write_text(SCRIPT.format(**parts))
    return {name: str(folder / f"{name}.py") for name in FORMS}


def mean_length(predictions):
    return np.mean(
        [len(text) / len(source + target) for text, (source, target) in zip(predictions, PAIRS, strict=True)]
    )


def test_metrics_reach_the_rows_the_curves_and_the_gains(laf, scripts, tmp_path):
    _, source, _, target = toy.write_corpus(tmp_path, PAIRS, "test")
    out = tmp_path / "out"
    flags = "--model", toy.FORMAT_1, "--source", source, "--reference", target, "--output-dir", out
    printed = laf("evaluate", *flags, "--wait-k", 1, 3, "--metrics", *scripts.values())
    row = json.loads((out / "scores.json").read_text())[0]
    log = [json.loads(line) for line in (out / "wait-1" / "instances.log").read_text().splitlines()]
    predictions = [line["prediction"] for line in log]
    assert row["lengths"] == pytest.approx(mean_length(predictions)) and f"{row['edits']:.4g}" in printed
    assert row["edits"] == sacrebleu.corpus_ter(predictions, [[target for _, target in PAIRS]]).score > 0
    assert f"wait-1 & {row['BLEU']:.2f} & " in (out / "scores.tex").read_text()
    for name in ("quality-lag.pdf", "quality-lag.lengths.pdf"):
        assert (out / name).read_bytes().startswith(b"%PDF") and b"/Type3" not in (out / name).read_bytes()

    longer = [text + " x" for text in predictions]
    changed = [
        line | {"prediction": text, "delays": [*line["delays"], line["source_length"]]}
        for line, text in zip(log, longer, strict=True)
    ]
    (tmp_path / "longer.log").write_text(
        "".join(json.dumps(line | {"prediction_length": len(line["delays"]), "elapsed": []}) + "\n" for line in changed)
    )
    curves = "--curve", "plain", out / "wait-1", out / "wait-3", "--curve", "longer", tmp_path / "longer.log"
    found = laf("score", *curves, "--metrics", scripts["lengths"], "--json", "--latex", tmp_path / "gains.tex")
    gain = json.loads(found)[-1]["lengths_gain_at_equal_lag"]
    assert gain["gain"] == pytest.approx(mean_length(longer) - mean_length(predictions))
    assert 0 < gain["gain_low"] < gain["gain"] < gain["gain_high"]
    assert f"longer & {gain['gain']:+.4f} & " in (tmp_path / "gains.tex").read_text()


def test_a_study_compares_its_systems_by_each_metric(laf, scripts, tmp_path):
    _, source, _, target = toy.write_corpus(tmp_path, PAIRS, "test")
    systems = {"A_1": {"checkpoints": str(toy.FORMAT_1), "wait_k": [1, 3]}}
    systems["B"] = {"checkpoints": str(toy.FORMAT_1), "wait_k": [2], "baseline": "A_1"}
    study = {"output_dir": str(tmp_path), "tests": {"t": {"source": source, "reference": target}}, "systems": systems}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    assert "Mean lengths" in laf("study", tmp_path / "study.yaml", "--metrics", scripts["lengths"])
    first, second = json.loads((tmp_path / "results.json").read_text())["t"]["systems"]
    assert second["lengths_gain_at_equal_lag"]["gain"] == pytest.approx(second["lengths"] - first["lengths"])
    assert (tmp_path / "results.tex").read_text().count(r"A\_1 & ") == 8 and (tmp_path / "t.lengths.pdf").exists()


def test_a_corpus_metric_gets_the_spread_of_a_real_bootstrap(scripts):
    random = np.random.default_rng(0)
    reference = "one two three four five six".split()
    errors = random.integers(0, 6, 400)
    texts = [" ".join(["x"] * count + reference[count:]) for count in errors]
    instances = [Instance(index, text, [1], 1, [" ".join(reference)], "s") for index, text in enumerate(texts)]
    [metric] = load_metrics([scripts["edits"]])
    whole, *resamples = resampled_metric(instances, metric)
    assert whole == pytest.approx(100 * errors.mean() / 6)
    assert np.std(resamples) == pytest.approx(100 * errors.std() / 6 / 400**0.5, rel=0.3)


def test_a_field_and_options_can_be_chosen(scripts):
    [metric] = load_metrics([scripts["lengths"] + ":most,scale=10"])
    instances = [Instance(0, "abc", [1], 1, ["d"], "e"), Instance(1, "a", [1], 1, ["d"], "e")]
    assert (metric.label, metric.score(instances)) == ("lengths_most", 15)


@pytest.mark.parametrize(("suffix", "cause"), [(":absent", "its fields are scores"), (":size=2", "failed: TypeError")])
def test_a_metric_that_cannot_work_is_refused_before_any_decoding(refused, scripts, tmp_path, suffix, cause):
    flags = "--model", toy.FORMAT_1, "--source", __file__, "--reference", __file__, "--output-dir", tmp_path / "out"
    assert cause in refused("evaluate", *flags, "--metrics", scripts["lengths"] + suffix)
    assert not (tmp_path / "out").exists()


def test_a_name_stays_text_in_latex():
    row = tabular(["Name", "BLEU"], [["[a]_1 & \\input{x} 5%\n$", "1.0 ± 0.1"]]).splitlines()[4]
    assert row == r"{[}a]\_1 \& \textbackslash{}input\{x\} 5\% \$ & 1.0 $\pm$ 0.1 \\"
    assert len(re.findall(r"(?<!\\)&", row)) == 1
