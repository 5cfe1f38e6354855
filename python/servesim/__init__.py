"""servesim for notebooks. Each function runs the command of its name, and returns what that prints with `--json`.

A scenario is a file's path, or a dict whose paths start from the working directory. `settings` changes dotted keys, as
`--set` does, and `out` is a folder for the report.
"""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from servesim._binary import Scenario, ServesimError, Settings, StrPath, call, to_yaml

__all__ = ["Result", "Scenario", "ServesimError", "Settings", "compare", "run", "size", "sweep"]

Result = dict[str, Any]


def run(scenario: Scenario, settings: Settings | None = None, *, out: StrPath | None = None) -> Result:
    """Simulates a scenario, and returns its summary."""
    return cast(Result, call("run", scenario, settings, out=out))


def compare(
    scenario: Scenario,
    settings: Settings | None = None,
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | None = None,
    out: StrPath | None = None,
    threads: int | None = None,
) -> Result:
    """Runs the scenario's variants, or every combination in `vary`. `variants` lists each one's name and summary."""
    flags = []
    for key, values in (vary or {}).items():
        if isinstance(values, str):
            raise TypeError(f"vary[{key!r}] must be a list of values")
        flags.append(f"--vary={key}={','.join(map(_label, values))}")
    return cast(Result, call("compare", scenario, settings, flags, seeds=seeds, out=out, threads=threads))


def _label(value: object) -> str:
    """A value's spelling becomes its variant's name, so a plain word goes without quotes."""
    return value if isinstance(value, str) and value.replace("-", "_").isidentifier() else to_yaml(value)


def size(
    scenario: Scenario,
    settings: Settings | None = None,
    *,
    max_load: bool = False,
    spare: int | None = None,
    max_replicas: int | None = None,
    seeds: int | None = None,
    out: StrPath | None = None,
    threads: int | None = None,
) -> Result:
    """Finds the cheapest deployment that meets the SLO; `best` is None if none does.

    With `max_load`, it finds the most traffic that the scenario's own deployment can serve within the SLO. With
    `spare`, the SLO must be met with that many replicas of each pool down.
    """
    flags = ["--max-load"] if max_load else []
    found = call(
        "size", scenario, settings, flags, spare=spare, max_replicas=max_replicas, seeds=seeds, out=out, threads=threads
    )
    return cast(Result, found)


def sweep(scenario: Scenario, settings: Settings | None = None, *, out: StrPath, threads: int | None = None) -> Result:
    """Runs the combinations in `search` that `out` lacks. Each of `cells` has `settings`, and `summary` or `error`."""
    return cast(Result, call("sweep", scenario, settings, out=out, threads=threads))
