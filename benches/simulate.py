"""Times whole servesim processes in CPU seconds, beside NVIDIA's aisimulate on the same work if it is installed.

    python3 benches/simulate.py target/release/servesim conversation_trace.jsonl [--peer PYTHON] [GROUP ...]

docs/performance.md says where the trace and the peer come from. It needs Linux.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
LLAMA: Json = {"model": "llama-3.1-8b", "gpu": "h100-sxm"}
POOL_TOKENS = 524_288
REPEATS = 5
RUN_PEER = "import sys; from aisimulate import _runtime; print(_runtime.run_replay_json(sys.argv[1]))"


@dataclass(frozen=True)
class Timed:
    cpu_s: float
    wall_s: float
    peak_mib: float
    result: Json


def timed(*command: object) -> Timed:
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[:2]} failed")
    peak_mib = usage.ru_maxrss / 1024
    return Timed(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, peak_mib, json.loads(printed))


@dataclass(frozen=True)
class Bench:
    binary: Path
    trace: Path
    peer: Path | None
    folder: Path

    def best(self, scenario: Json, command: str = "run", *options: object, repeats: int = REPEATS) -> Timed:
        path = self.folder / "scenario.yaml"
        path.write_text(json.dumps(scenario, default=str))
        runs = (timed(self.binary, command, path, "--json", *options) for _ in range(repeats))
        return min(runs, key=lambda run: run.wall_s)

    def poisson_trace(self, rate: float, requests: int = 100_000) -> Path:
        path, draw, now_ms = self.folder / "poisson.jsonl", random.Random(1), 0.0
        with path.open("w") as file:
            for number in range(requests):
                lengths = {"input_length": 1024, "output_length": 256, "hash_ids": [2 * number, 2 * number + 1]}
                print(json.dumps({"timestamp": round(now_ms, 3), **lengths}), file=file)
                now_ms += 1e3 * draw.expovariate(rate)
        return path

    def beside_peer(
        self, name: str, trace: Path, replicas: int, block_size: int, *, caching: bool, speedup: float
    ) -> None:
        """Both simulators get fixed step times and synchronous scheduling, so their latencies must agree."""
        shared = {"block_size": block_size, "max_num_seqs": 256, "max_num_batched_tokens": 8192}
        shared |= {"enable_prefix_caching": caching, "enable_chunked_prefill": True}
        blocks = POOL_TOKENS // block_size
        ours = self.best(
            {
                "cluster": {"replicas": replicas},
                "engine": {**shared, "num_gpu_blocks_override": blocks + 1, "async_scheduling": False},
                "timing": {"linear": {"prefill_step": "40ms", "decode_step": "10ms"}},
                "workloads": {"main": {"trace": trace, "speedup": speedup}},
            }
        )
        line = f"{name:14} {ours.cpu_s:6.3f} s"
        if self.peer:
            timing = {"type": "fixed", "prefill_ms": 40.0, "decode_ms": 10.0}
            spec = {
                "topology": {"kind": "aggregated", "workers": {"initial_workers": replicas}},
                "engine": {"rank": {**shared, "backend": "vllm", "num_gpu_blocks": blocks, "timing_model": timing}},
                "record_per_request": False,
                "requests": [],
            }
            traffic = {"source_type": "trace", "load_type": "trace_timestamps", "trace_path": str(trace)}
            replay = {**traffic, "trace_block_size": 512, "arrival_speedup_ratio": speedup}
            peer = timed(self.peer, "-c", RUN_PEER, json.dumps({"spec": spec, "traffic": replay}))
            e2e_gap = ours.result["e2e_ms"]["mean"] / peer.result["mean_e2e_latency_ms"] - 1
            line += f"  aisimulate {peer.cpu_s:5.1f} s  {peer.cpu_s / ours.cpu_s:4.0f}x  mean E2E {e2e_gap:+.2%}"
        print(line, flush=True)


def speed(bench: Bench) -> None:
    for block_size in (16, 64):
        bench.beside_peer(f"mooncake-{block_size}", bench.trace, 8, block_size, caching=True, speedup=3.0)
    for name, replicas in (("one-replica", 1), ("64-replicas", 64)):
        bench.beside_peer(name, bench.poisson_trace(13 * replicas), replicas, 16, caching=False, speedup=1.0)
    cluster = {"replicas": 8, "routing": "prefix_aware"}
    run = bench.best({**LLAMA, "cluster": cluster, "workloads": {"main": {"trace": bench.trace}}})
    print(f"{'defaults':14} {run.cpu_s:6.3f} s  {run.result['steps']:,} steps")


def scale(bench: Bench) -> None:
    prompts, outputs = ({"uniform": {"min": least, "max": 10 * least}} for least in (200, 50))
    sizes = ((8, 300_000), (8, 3_000_000), (100, 500_000), (1000, 500_000))
    shared = {"system_prompts": {"count": 2000, "tokens": 1000, "skew": 1}}
    for routing, more, fleets in (("least_loaded", {}, sizes), ("prefix_aware", shared, sizes[2:])):
        for replicas, requests in fleets:
            workload = {"rate": 10 * replicas, "requests": requests, "input_tokens": prompts, "output_tokens": outputs}
            cluster = {"replicas": replicas, "routing": routing}
            run = bench.best({**LLAMA, "cluster": cluster, "workloads": {"main": workload | more}}, repeats=2)
            cost = f"{run.cpu_s:6.2f} s {run.peak_mib:5.0f} MiB"
            print(f"{routing} {replicas:5} replicas {requests:10,} requests {cost}", flush=True)
    conversations(bench)


def conversations(bench: Bench) -> None:
    changes: dict[str, Json] = {
        "vLLM": {},
        "SGLang": {"engine": {"kind": "sglang"}},
        "vllm_cache_aware": {"cluster": {"replicas": 4, "routing": "vllm_cache_aware"}},
        "a sliding window": {"model": "gpt-oss-20b"},
        "FIFO eviction": {"cache": {"eviction": "fifo"}},
    }
    for name, change in changes.items():
        # With FIFO eviction, the longer conversations take minutes.
        for turns in (1000,) if "cache" in change else (1000, 10_000):
            chat = {"concurrency": 4, "requests": 80 * turns, "turns": turns, "input_tokens": 5, "output_tokens": 5}
            run = bench.best({**LLAMA, "cluster": {"replicas": 4}, "workloads": {"main": chat}} | change, repeats=1)
            print(f"{name:16} 80 conversations of {turns:6,} turns {run.cpu_s:6.2f} s", flush=True)


def search(bench: Bench) -> None:
    """`size`, `compare` and `sweep` confined to one core and to two. They start a runner for each core."""
    routers = ["round_robin", "prefix_aware"]
    scenario = {
        **LLAMA,
        "cluster": {"replicas": 8},
        "workloads": {"main": {"trace": bench.trace}},
        "slo": {"ttft_p99": "2s", "itl_p99": "100ms"},
        "search": {"engine.tensor_parallel_size": [1, 2, 4, 8], "cluster.routing": routers},
    }
    varied = ("--vary", "cluster.routing=" + ",".join(routers), "--vary", "cluster.replicas=8,9,10,11,12,13,14,15")
    wide = scenario | {"search": {"cluster.replicas": list(range(8, 16)), "cluster.routing": routers}}
    jobs: dict[str, Callable[[], Timed]] = {
        "size": lambda: bench.best(scenario, "size", repeats=1),
        "compare": lambda: bench.best(scenario, "compare", *varied, repeats=1),
        "sweep": lambda: bench.best(wide, "sweep", "--out", tempfile.mkdtemp(dir=bench.folder), repeats=1),
    }
    available = sorted(os.sched_getaffinity(0))
    for name, job in jobs.items():
        runs: dict[int, list[Timed]] = {1: [], 2: []}
        for cores in (1, 2) * REPEATS:
            os.sched_setaffinity(0, available[:cores])
            runs[cores].append(job())
        one, two = (min(each, key=lambda run: run.wall_s) for each in runs.values())
        walls = f"{one.wall_s:.2f} s on one core, {two.wall_s:.2f} s on two"
        print(f"{name:8} {two.cpu_s:5.2f} CPU s; {walls}: {one.wall_s / two.wall_s:.2f}x", flush=True)

    def on_core(core: int) -> float:
        os.sched_setaffinity(0, [core])  # Applies only to this thread, and its child inherits it.
        return timed(bench.binary, "compare", bench.folder / "scenario.yaml", "--json", *varied).wall_s

    # Cores that share a cache or a host slow each other down, and no program can gain more than two separate ones do.
    with ThreadPoolExecutor(2) as pool:
        alone, paired = (min(max(pool.map(on_core, available[:n])) for _ in range(REPEATS)) for n in (1, 2))
    print(f"two separate processes, a core each: {2 * alone / paired:.2f}x")
    os.sched_setaffinity(0, available)


def main() -> None:
    groups = {group.__name__: group for group in (speed, scale, search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="an optimised servesim")
    parser.add_argument("trace", type=Path, help="Mooncake's conversation_trace.jsonl")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(groups)}; all by default")
    parser.add_argument("--peer", type=Path, metavar="PYTHON", help="a Python that has aisimulate")
    args = parser.parse_intermixed_args()
    if unknown := set(args.groups) - set(groups):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.binary.resolve(), args.trace.resolve(), args.peer, Path(folder))
        for name in args.groups or groups:
            groups[name](bench)


if __name__ == "__main__":
    main()
