"""Runs a sweep on a Ray cluster: `python -m servesim.ray SCENARIO --out DIR`.

The program itself decides which cells are left and gathers the results, so a folder can pass between this driver, a
local sweep and a Slurm array. Workers need Ray alone: the program and every input reach them through the object store.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError

import servesim
from servesim import _binary
from servesim._binary import Scenario, ServesimError, Settings, StrPath

# `ray.wait` takes time for every task in its list, so only these many wait beyond those that the cluster can run.
QUEUED = 1000
RETRIES_AFTER_A_CRASH = 3


@dataclass(frozen=True)
class _Job:
    result: Path
    scenario: str
    files: dict[str, "ray.ObjectRef[bytes]"]


def sweep(scenario: Scenario, settings: Settings | None = None, *, out: StrPath) -> servesim.Result:
    """`servesim.sweep` on the cluster that `ray.init` connected to, or else on the one that is running."""
    _run_pending(scenario, settings, [], out)
    return servesim.sweep(scenario, settings, out=out)


def _run_pending(scenario: Scenario, settings: Settings | None, flags: Sequence[str], out: StrPath) -> None:
    bundles = _binary.call("sweep", scenario, settings, ["--pending", *flags], out=out)
    if not bundles:
        return
    if not ray.is_initialized():
        # Without "auto", a missing cluster would quietly become a new one on this machine alone.
        ray.init(address="auto")
    paths = {path for bundle in bundles for path in bundle["files"].values()}
    contents = {path: ray.put(Path(path).read_bytes()) for path in paths}
    program = {"servesim": ray.put(_binary.path().read_bytes())}
    jobs = [
        _Job(Path(bundle["result"]), bundle["scenario"], program | {k: contents[v] for k, v in bundle["files"].items()})
        for bundle in bundles
    ]
    print(f"Cells to run on the cluster: {len(jobs)}", file=sys.stderr)
    if lost := _dispatch(jobs):
        raise ServesimError(
            f"{len(lost)} of {len(jobs)} cells could not run on the cluster. The first: {lost[0]}\n"
            "  help: the others are saved, and the same command resumes. Workers need this machine's OS and CPU type"
        )


def _dispatch(jobs: Sequence[_Job]) -> list[str]:
    """Saves each cell as it arrives. Returns the errors of the cells that did not."""

    # Nested, so that Ray sends its code. For a module's function, Ray may send only a name to import.
    def run_cell(scenario: str, files: dict[str, "ray.ObjectRef[bytes]"], name: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="servesim-") as temporary:
            folder = Path(temporary)
            for place, contents in files.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                (folder / place).write_bytes(ray.get(contents))
            (folder / "scenario.json").write_text(scenario, encoding="utf-8")
            (folder / "servesim").chmod(0o700)
            arguments = ["sweep", "scenario.json", "--out=out", "--threads=1", "--device=cpu"]
            done = subprocess.run([folder / "servesim", *arguments], cwd=folder, capture_output=True, encoding="utf-8")
            # The name contains the fingerprint, so a cell that saw other inputs than the driver did is not found.
            cell = folder / "out" / "cells" / name
            if not cell.exists():
                raise RuntimeError(f"servesim wrote no result (exit status {done.returncode}): {done.stderr.strip()}")
            return cell.read_bytes()

    task = ray.remote(run_cell).options(num_cpus=1, max_retries=RETRIES_AFTER_A_CRASH)
    waiting = iter(jobs)
    running: dict[ray.ObjectRef[bytes], _Job] = {}
    lost = []
    try:
        for count in range(len(jobs)):
            if sys.stderr.isatty():
                print(f"{count} of {len(jobs)} cells", end="\r", file=sys.stderr)
            room = QUEUED + int(ray.cluster_resources().get("CPU", 0)) - len(running)
            for job in islice(waiting, max(room, 0)):
                running[task.remote(job.scenario, job.files, job.result.name)] = job
            [ended], _ = ray.wait(list(running))
            try:
                _save(running.pop(ended).result, ray.get(ended))
            except RayError as error:
                lost.append(str(error.cause if isinstance(error, RayTaskError) else error))
    finally:
        for unfinished in running:
            ray.cancel(unfinished)
    return lost


def _save(path: Path, contents: bytes) -> None:
    staged = path.with_name(f".partial-{os.urandom(8).hex()}")
    try:
        staged.write_bytes(contents)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m servesim.ray",
        description="`servesim sweep` on the Ray cluster at RAY_ADDRESS, or on the one that this machine is part of.",
    )
    parser.add_argument("scenario", help="the scenario's YAML file")
    parser.add_argument("--out", required=True, metavar="DIR", help="the sweep's folder, on this machine")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting")
    parser.add_argument("--json", action="store_true", help="print each cell's settings and summary as JSON")
    given = parser.parse_args(arguments)
    flags = [f"--set={setting}" for setting in given.set]
    try:
        # Ray forwards its own notices to standard output, which is for the result.
        with redirect_stdout(sys.stderr):
            _run_pending(given.scenario, None, flags, given.out)
        flags += ["--json"] if given.json else []
        return subprocess.call([_binary.path(), "sweep", f"--out={given.out}", *flags, "--", given.scenario])
    except (ServesimError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("The finished cells are saved; the same command resumes", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main())
