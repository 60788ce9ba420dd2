"""Output folders: one writer, an early refusal, whole files, nothing stale, and resumes that are the same run."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch
from helpers import toy
from safetensors.torch import load_file, save_file
from transformers import pipeline

from laf_hf import InputError, Translator
from laf_hf.cli.main import main
from laf_hf.loading.choice import BUNDLED
from laf_hf.outputs import writing_to

TRAIN = ["train", *toy.TRAIN_FLAGS, "--save-steps=2", "--batch-tokens=200"]
RESUME = "--resume-from-checkpoint=true"
HALF_WAY = toy.FORMAT_1.with_name("run-of-release-1")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def same_weights(first, second):
    torch.testing.assert_close(*(load_file(path / "model.safetensors") for path in (first, second)), atol=0, rtol=0)


@contextmanager
def little_room(size):
    """The system refuses to let any file grow past this, as it does on a full disk."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    assert main([*TRAIN, *corpus, "--max-steps=4", "--output-dir", str(folder)]) == 0
    return folder


@pytest.fixture
def run(finished, corpus, tmp_path):
    """A copy of a finished run, and the command that made it."""
    folder = shutil.copytree(finished, tmp_path / "run")
    return folder, [*TRAIN, *corpus, "--max-steps=4", "--output-dir", folder]


@pytest.fixture(params=["train", "adapt", "study", "evaluate", "convert", "analyze", "train-punctuator"])
def writer(request, corpus, tmp_path):
    """Each command, up to its folder."""
    source, target = corpus[1::2]
    study = {"recipe": {"train_source": source, "train_target": target}, "systems": {"A": {}}}
    (tmp_path / "study.yaml").write_text(json.dumps(study | {"tests": {"t": {"source": source, "reference": target}}}))
    scoring = ["--model", toy.FORMAT_1, "--source", source, "--reference", target]
    flags = {"train": corpus, "adapt": scoring[:4], "study": [tmp_path / "study.yaml"], "convert": scoring[:2]}
    flags["train-punctuator"] = ["--source", source, "--source-lang=de"]
    return [request.param, *flags.get(request.param, scoring), "--output-dir"]


def test_a_second_writer_and_an_unwritable_folder_are_refused_at_the_start(writer, refused, tmp_path):
    with writing_to(tmp_path / "out"):
        assert "another run is writing" in refused(*writer, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (tmp_path / "file").write_text("mine")
    assert "is a file" in refused(*writer, tmp_path / "file")
    assert "cannot write there" in refused(*writer, tmp_path / "file" / "below")


def test_a_killed_writer_blocks_nobody(tmp_path):
    code = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "_laf.lock"], **pipes) as other:
        other.stdout.readline()
        with pytest.raises(InputError, match="another run"), writing_to(tmp_path):
            pass
        other.kill()
    with writing_to(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_resuming_a_finished_run_changes_nothing(laf, run, caplog):
    folder, command = run
    before = files(folder)
    laf(*command, RESUME)
    assert files(folder) == before and "Nothing to do" in caplog.text


def test_a_run_killed_after_its_last_checkpoint_is_saved_without_another_step(laf, run, finished):
    folder, command = run
    for path in filter(os.path.isfile, list(folder.iterdir())):
        path.unlink()
    laf(*command, RESUME)
    same_weights(folder, finished)


@pytest.mark.parametrize("flag", ["--learning-rate=0.1", "--vocab-size=310", "--seed=1", "--batch-tokens=300"])
def test_a_resume_names_the_flag_that_differs(refused, run, flag):
    folder, command = run
    before = files(folder)
    assert flag.replace("=", " is ") in refused(*command, "--max-steps=6", RESUME, flag)
    assert files(folder) == before


def test_a_resume_goes_by_the_sentences_and_not_by_their_files(laf, refused, run, tmp_path):
    _, command = run
    assert "training data differs" in refused(*command, RESUME, *toy.write_corpus(tmp_path, toy.pairs(60, seed=1)))
    laf(*command, RESUME, *toy.write_corpus(tmp_path, toy.pairs(60)))


@pytest.mark.parametrize("name", ["optimizer.pt", "trainer_state.json", "model.safetensors", "rng_state.pth"])
def test_a_damaged_checkpoint_is_named_and_an_older_one_is_used(laf, refused, run, finished, caplog, name):
    folder, command = run
    path = folder / "checkpoint-4" / name
    os.truncate(path, path.stat().st_size // 2)
    (folder / "model.safetensors").unlink()
    assert str(path) in refused(*command, "--resume-from-checkpoint", path.parent)
    laf(*command, RESUME)
    assert str(path) in caplog.text
    same_weights(folder, finished)


def test_a_run_that_release_1_left_half_way_resumes_and_is_checked(laf, refused, tmp_path):
    """That release also ran it to the end. Neither is ever regenerated."""
    folder = shutil.copytree(HALF_WAY, tmp_path / "run", ignore=shutil.ignore_patterns("expected.*"))
    flags = json.loads((HALF_WAY / "expected.json").read_text())
    command = ["train", *flags["flags"], *toy.write_corpus(tmp_path, toy.pairs(60)), "--output-dir", folder, RESUME]
    assert "--learning-rate is 0.1" in refused(*command, "--learning-rate=0.1")
    assert "training data" in refused(*command, "--train-source", tmp_path / "train.target")
    laf(*command)
    history = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    assert [entry["loss"] for entry in history if "loss" in entry] == pytest.approx(flags["losses"], rel=1e-3)


def test_a_diverged_run_is_an_error_and_saves_nothing(refused, corpus, tmp_path):
    assert "diverged" in refused(*TRAIN, *corpus, "--max-steps=6", "--learning-rate=5e4", "--output-dir", tmp_path)
    assert not (tmp_path / "model.safetensors").exists()
    for path in tmp_path.glob("*/model.safetensors"):
        assert all(tensor.isfinite().all() for tensor in load_file(path).values())


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
def test_weights_that_are_no_numbers_do_not_load(run, value):
    weights = load_file(path := run[0] / "model.safetensors")
    weights["model.embed_tokens.weight"][7, 3] = value
    save_file(weights, path.with_name("new"), {"format": "pt"})
    path.with_name("new").replace(path)
    with pytest.raises(InputError, match="NaN or infinity.*embed_tokens"):
        Translator.from_pretrained(run[0])


@pytest.mark.parametrize("size", [100_000, 300_000], ids=["weights", "optimiser"])
def test_a_full_disk_names_the_checkpoint_and_the_run_resumes(laf, refused, run, size):
    folder, command = run
    with little_room(size):
        assert str(folder / "checkpoint-6") in refused(*command, "--max-steps=6", RESUME)
    laf(*command, "--max-steps=6", RESUME)
    assert Translator.from_pretrained(folder).config.card["steps"] == 6


def test_a_save_that_fails_leaves_the_old_model(run, bundled):
    before = files(run[0])
    with little_room(10**6), pytest.raises(OSError) as failure:
        bundled.save_pretrained(run[0])
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(run[0])) and files(run[0]) == before


def test_a_folder_holds_one_models_files(bundled, learned, tmp_path):
    bundled.save_pretrained(tmp_path / "used", max_shard_size="5MB")
    for name in ("eval_results.json", "notes.txt"):
        (tmp_path / "used" / name).write_text("{}")
    for name in ("used", "new"):
        learned.save_pretrained(tmp_path / name)
    assert {path.name for path in files(tmp_path / "used").keys() ^ files(tmp_path / "new").keys()} == {"notes.txt"}


def test_fine_tuning_and_the_pipeline_keep_the_segmenter(laf, corpus, tmp_path):
    laf("train", "--model", BUNDLED, *corpus, "--max-steps=1", "--save-strategy=no", "--output-dir", tmp_path / "tuned")
    pipeline("simultaneous-translation", model=str(tmp_path / "tuned")).save_pretrained(tmp_path / "piped")
    segmenters = (load_file(path / "segmenter.safetensors") for path in (BUNDLED, tmp_path / "piped"))
    torch.testing.assert_close(*segmenters, atol=0, rtol=0)


def test_scores_never_outlive_their_logs(laf, refused, tmp_path, caplog):
    source, target = toy.write_corpus(tmp_path, toy.pairs(5))[1::2]
    out = tmp_path / "out"
    command = ["evaluate", "--model", toy.FORMAT_1, "--source", source, "--reference", target, "--output-dir", out]
    laf(*command, "--wait-k", 1)
    laf(*command, "--wait-k", 2)
    assert "leave out: wait-1" in caplog.text
    assert "gone" in refused(*command, "--source", "gone") and (out / "scores.json").exists()
    toy.write_corpus(tmp_path, [*toy.pairs(4), ("x" * 5000, "y")])
    assert "line 5" in refused(*command, "--wait-k", 2)
    assert not [*out.glob("scores.*"), *out.glob("*.png")]


def test_a_fault_of_ours_gets_its_traceback_and_another_status(monkeypatch, caplog, capsys):
    monkeypatch.setattr(Translator, "from_pretrained", lambda *_, **__: int("x"))
    assert main(["translate"]) == 1
    assert "Traceback" in caplog.text and "laf: error" not in capsys.readouterr().err


def test_no_module_blames_the_user_with_a_plain_value_error():
    assert issubclass(InputError, ValueError)
    sources = (toy.ROOT / "laf_hf").rglob("*.py")
    assert [path for path in sources if "raise ValueError" in path.read_text(encoding="utf-8")] == []
