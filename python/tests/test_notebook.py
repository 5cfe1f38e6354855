"""The functions for notebooks, against the installed program."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest

import servesim

SCENARIO: dict[str, Any] = {
    "timing": {"linear": {"step": "5ms", "prefill_token": "10us"}},
    "engine": {"num_gpu_blocks_override": 1000, "max_num_seqs": 2},
    "workloads": {"api 🚀": {"rate": 100, "requests": 100, "input_tokens": 100, "output_tokens": 10}},
    "slo": {"ttft_p99": "100ms"},
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def test_a_dict_and_a_path_give_what_the_command_prints(monkeypatch: pytest.MonkeyPatch) -> None:
    path = Path("-my scenario.yaml")
    path.write_text(json.dumps(SCENARIO, ensure_ascii=False), encoding="utf-8")
    printed = json.loads(subprocess.check_output(["servesim", "run", "--json", path.resolve()]))
    monkeypatch.setenv("PATH", "")
    assert servesim.run(SCENARIO) == servesim.run(path) == printed
    assert list(printed["workloads"]) == ["api 🚀"]


def test_a_dicts_paths_start_from_the_working_directory() -> None:
    Path("trace.csv").write_text("timestamp_ms,input_tokens,output_tokens\n0,100,5\n10,50,5\n")
    summary = servesim.run(SCENARIO | {"workloads": {"replay": {"trace": Path("trace.csv")}}}, out="report")
    assert summary["tokens"]["input"] == 150
    assert json.loads(Path("report/summary.json").read_text()) == summary


def test_bad_input_raises_servesims_message() -> None:
    with pytest.raises(servesim.ServesimError, match="did you mean `replicas`"):
        servesim.run(SCENARIO, {"cluster.replica": 2})
    with pytest.raises(servesim.ServesimError, match=r"^missing\.yaml: cannot read"):
        servesim.run("missing.yaml")
    with pytest.raises(TypeError, match="list of values"):
        servesim.compare(SCENARIO, vary={"cluster.routing": "random"})


def test_compare_runs_each_value() -> None:
    routers = ["round_robin", "least_loaded"]
    variants = servesim.compare(SCENARIO, {"cluster.replicas": 2}, vary={"cluster.routing": routers})["variants"]
    alone = [servesim.run(SCENARIO, {"cluster": {"replicas": 2, "routing": router}}) for router in routers]
    assert [variant["summary"] for variant in variants] == alone
    assert variants[1]["name"].endswith("least_loaded")


def test_size_gives_settings_that_run_takes() -> None:
    best = servesim.size(SCENARIO)["best"]
    assert not servesim.run(SCENARIO)["slo"]["met"]
    assert servesim.run(SCENARIO, best["settings"])["slo"]["met"]


def test_size_adds_spares() -> None:
    assert servesim.size(SCENARIO, spare=2)["best"]["replicas"] == servesim.size(SCENARIO)["best"]["replicas"] + 2


def test_size_returns_when_nothing_meets_the_target() -> None:
    assert servesim.size(SCENARIO, {"slo.ttft_p99": "1ms"})["best"] is None
    assert servesim.size(SCENARIO, max_replicas=1)["best"] is None


def test_a_sweep_returns_its_failed_cells_too() -> None:
    cells = servesim.sweep(SCENARIO | {"search": {"cluster.replicas": range(2)}}, out="out")["cells"]
    assert "out of range" in cells[0]["error"]
    assert cells[1]["summary"] == servesim.run(SCENARIO)
