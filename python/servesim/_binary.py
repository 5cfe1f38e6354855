"""Calls the `servesim` program that this package installed, and reads its JSON."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

StrPath = str | os.PathLike[str]
Settings = Mapping[str, Any]
Scenario = StrPath | Settings


class ServesimError(Exception):
    """Bad input, or a run that failed. The message is servesim's own."""


@cache
def path() -> Path:
    """Where the installer put it. PATH may lack it, as in a notebook's kernel, or have another version."""
    for file in metadata.files("servesim") or []:
        if file.name in ("servesim", "servesim.exe"):
            return Path(file.locate()).resolve()
    raise ServesimError("the servesim program is not installed with this package; install it again with pip")


def to_yaml(value: object) -> str:
    """JSON is YAML, except for the surrogate pairs that `ensure_ascii` writes."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"a scenario cannot contain {value!r}")


def call(
    command: str, scenario: Scenario, settings: Settings | None, flags: Sequence[str] = (), **options: object
) -> Any:
    """Runs a command with `--name=value` for each of the `options` that is not None.

    A command can fail and still print a result: `size` with no answer, or a sweep with a failed cell.
    """
    source, text = ("-", to_yaml(scenario)) if isinstance(scenario, Mapping) else (os.fspath(scenario), "")
    arguments = [f"--set={key}={to_yaml(value)}" for key, value in (settings or {}).items()]
    arguments += [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    done = subprocess.run(
        [path(), command, "--json", *flags, *arguments, "--", source], input=text, capture_output=True, encoding="utf-8"
    )
    if done.returncode not in (0, 1, 2) or not done.stdout:
        raise ServesimError(
            done.stderr.strip().removeprefix("error: ") or f"servesim ended with status {done.returncode}"
        )
    return json.loads(done.stdout)
