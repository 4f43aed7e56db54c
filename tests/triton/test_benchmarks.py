"""Time on a GPU is scarce, so one failure must not cost the rest of a run."""

import json
import sys
from types import SimpleNamespace

import numpy as np

from benchmarks import __main__ as runner
from benchmarks.harness import Case, Rival


def broken():
    raise RuntimeError("planted")


def cases():
    right = Rival("right", lambda: lambda: np.ones(2))
    rivals = [Rival("wrong", lambda: lambda: np.arange(2)), Rival("broken", broken), Rival("gone", broken, needs="_no")]
    yield Case("crashing", "1", broken, [right])
    yield Case("working", "1", lambda: np.ones(2), [*rivals, right])
    broken()


def test_the_run_goes_on_after_each_kind_of_failure(monkeypatch, tmp_path, capsys):
    assert runner.find_suites()[:2] == ["training", "encode"] and "harness" not in runner.find_suites()
    monkeypatch.setattr(runner, "find_suites", lambda: ["absent", "planted"])
    monkeypatch.setattr(runner, "median_ms", lambda *arguments, **options: None)
    monkeypatch.setitem(sys.modules, "benchmarks.planted", SimpleNamespace(cases=cases))
    monkeypatch.setattr(sys, "argv", ["", "--seconds", "0", "--json", str(tmp_path / "run.json")])
    assert runner.main() == 1
    run = json.loads((tmp_path / "run.json").read_text())
    assert [row["rival"] for row in run["rows"]] == ["right"]
    assert [(each["work"], each["rival"], each["is_ours"]) for each in run["failures"]] == [
        ("absent", "", True),
        ("crashing", "", True),
        ("working", "wrong", True),
        ("working", "broken", False),
        ("working", "gone", False),
        ("planted", "", True),
    ]
    assert "FAILED: RuntimeError: planted" in capsys.readouterr().out
