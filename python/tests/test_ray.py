"""The Ray driver on a real cluster: its folder must equal a local sweep's, byte for byte."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import pytest
import ray

import servesim
import servesim.ray
from servesim import _binary

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def scenario(tmp_path: Path) -> Path:
    """Four cells and two that fail. Their traces have one name and lie at an absolute path and up a `..`."""
    inputs = tmp_path / "inputs"
    for folder, prompt in [("a", 100), ("b", 200)]:
        (inputs / folder).mkdir(parents=True)
        rows = "".join(f"{10 * row},{prompt + row},5\n" for row in range(20))
        (inputs / folder / "trace.csv").write_text("timestamp_ms,input_tokens,output_tokens\n" + rows)
    traces = [str(inputs / "a/trace.csv"), "../b/trace.csv"]
    settings = {
        "model": "llama-3.1-8b",
        "gpu": "h100-sxm",
        "search": {"workloads.replay.trace": traces, "cluster.replicas": [0, 1, 2]},
    }
    path = inputs / "plans/scenario.yaml"
    path.parent.mkdir()
    path.write_text(json.dumps(settings))
    return path


@pytest.fixture
def local(scenario: Path, tmp_path: Path) -> dict[Path, bytes]:
    servesim.sweep(scenario, out=tmp_path / "local")
    return contents(tmp_path / "local")


def contents(folder: Path) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wrap_program(monkeypatch: pytest.MonkeyPatch, folder: Path, on_a_worker: str) -> None:
    """Makes the driver send a script, which does something in `folder` before it becomes the program."""
    script = folder / "wrapper"
    script.write_text(
        f'#!/bin/sh\ncase "$*" in *--threads=1*) cd {shlex.quote(str(folder))}; {on_a_worker}; cd "$OLDPWD";; esac\n'
        f'exec {shlex.quote(str(_binary.path()))} "$@"\n'
    )
    script.chmod(0o700)
    monkeypatch.setattr(_binary, "path", lambda: script)


def test_workers_need_none_of_the_drivers_files(
    scenario: Path, local: dict[Path, bytes], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    inputs, out, dispatch = tmp_path / "inputs", tmp_path / "out", servesim.ray._dispatch
    program = Path(shutil.copy(_binary.path(), inputs))
    monkeypatch.setattr(_binary, "path", lambda: program)

    def dispatch_without_inputs(jobs: Any) -> list[str]:
        hidden = inputs.rename(tmp_path / "hidden")
        lost = dispatch(jobs)
        hidden.rename(inputs)
        assert len(contents(out)) == 4
        return lost

    monkeypatch.setattr(servesim.ray, "_dispatch", dispatch_without_inputs)
    assert servesim.ray.sweep(scenario, out=out) == json.loads(local[Path("results.json")])
    assert contents(out) == local


def test_these_workers_cannot_import_the_package() -> None:
    with pytest.raises(ModuleNotFoundError):
        ray.get(ray.remote(lambda: __import__("servesim").__name__).remote())


def test_a_killed_worker_changes_nothing(
    scenario: Path, local: dict[Path, bytes], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    wrap_program(monkeypatch, tmp_path, 'echo >> started; if mkdir killed; then kill -KILL "$PPID"; exit 1; fi')
    servesim.ray.sweep(scenario, out=tmp_path / "out")
    assert (tmp_path / "started").read_text() == "\n" * 5
    assert contents(tmp_path / "out") == local


def test_a_lost_cell_stops_no_other_and_the_sweep_resumes(
    scenario: Path, local: dict[Path, bytes], tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    out = tmp_path / "out"
    wrap_program(monkeypatch, tmp_path, "echo >> started; if mkdir failed; then echo no memory >&2; exit 1; fi")
    monkeypatch.setattr(servesim.ray, "QUEUED", 0)
    with pytest.raises(servesim.ServesimError, match=r"1 of 4 cells could not run.*no memory"):
        servesim.ray.sweep(scenario, out=out)
    assert len(contents(out)) == 3

    next((out / "cells").iterdir()).write_text("damaged")
    servesim.ray.sweep(scenario, out=out)
    assert (tmp_path / "started").read_text() == "\n" * 6
    assert contents(out) == local


def test_the_command_prints_and_exits_as_the_local_one_does(
    scenario: Path, tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    arguments = [str(scenario), "--out", str(tmp_path / "out"), "--json"]
    assert servesim.ray.main([*arguments, "--set", "search.cluster.replicas=[1, 2]"]) == 0
    printed = capfd.readouterr()
    assert printed.out == (tmp_path / "out/results.json").read_text()
    assert "Running 0 of 4 cells" in printed.err

    assert servesim.ray.main([*arguments, "--set", "sed=1"]) == 2
    assert "did you mean `seed`" in capfd.readouterr().err
