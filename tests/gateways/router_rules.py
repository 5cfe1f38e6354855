"""docs/routers.md as plain code, and a judge that checks a log of routed requests against it.

A log's rows have a trace's keys, and `replica`, `first_token_ms` and `finish_ms`. The judge follows the log's own
choices, so it accepts any tie-break. It assumes that replicas evict nothing and prefill a prompt in one step.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Json = dict[str, Any]
Tokens = tuple[int, ...]
BLOCK = 16


def tokens(request: Json) -> Tokens:
    return tuple(hash_id for hash_id in request["hash_ids"] for _ in range(BLOCK))[: request["input_length"]]


def common(a: Tokens, b: Tokens) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def traffic(seed: int, count: int, longest: int, gap_ms: int = 100) -> list[Json]:
    """Conversations that branch off three system prompts. With 10 ms steps each ends midway between two arrivals."""
    draw, rows, next_id = random.Random(seed), [], 100
    stems = [[1, 2, 3, 4, 5, 6, 7, 8], [11, 12, 13, 14], [21, 22]]
    for n in range(count):
        stem = draw.choice([[], stems[0], draw.choice(stems[:3]), draw.choice(stems), draw.choice(stems[-6:])])
        kept = stem[: draw.choice([24, 24, 24, draw.randint(1, 24)])]
        ids = kept + list(range(next_id, next_id := next_id + draw.randint(1, 9)))
        stems.append(ids[:-1])
        lengths = BLOCK * len(ids) - draw.randrange(BLOCK), gap_ms // 10 * draw.randrange(longest) + gap_ms // 20
        rows.append({"timestamp": n * gap_ms, "input_length": lengths[0], "output_length": lengths[1], "hash_ids": ids})
    return rows


class Rule(Protocol):
    def costs(self, request: Json, sent: Sequence[Sequence[Json]]) -> list[float]:
        """A cost for each replica, given all that each was sent before. The router takes one of the lowest."""

    def record(self, request: Json, replica: int) -> None:
        """Updates the router's state after it has sent `request` to `replica`."""


def unfinished(request: Json, earlier: Sequence[Json]) -> list[Json]:
    return [other for other in earlier if other["finish_ms"] > request["timestamp"]]


@dataclass
class Node:
    text: Tokens
    owners: set[int]  # one, until it is trimmed away and any other holder may take its place
    stamps: dict[int, int]
    children: dict[int, "Node"] = field(default_factory=dict)

    def walk(self) -> Iterator[tuple["Node", "Node"]]:
        for child in self.children.values():
            yield self, child
            yield from child.walk()


@dataclass
class SglangCacheAware:
    cache_threshold: float = 0.3
    balance_abs_threshold: int = 64
    balance_rel_threshold: float = 1.5
    eviction_interval_secs: int = 60
    max_tree_size: int = 2**26
    chars_per_token: float = 4
    root: Node = field(default_factory=lambda: Node((), set(), {}))
    clock: int = 0
    sweeps: int = 0

    def path(self, prompt: Tokens) -> Iterator[tuple[Node, int]]:
        """Each node that the prompt enters, with the tokens matched so far."""
        node, matched = self.root, 0
        while matched < len(prompt) and (child := node.children.get(prompt[matched])):
            node, shared = child, common(prompt[matched:], child.text)
            matched += shared
            yield node, matched
            if shared < len(node.text):
                return

    def favourites(self, prompt: Tokens) -> tuple[int, set[int]]:
        for node, matched in list(self.path(prompt))[-1:]:
            if not node.owners <= node.stamps.keys():
                node.owners = set(node.stamps)
            return matched, node.owners
        return 0, set()

    def rank(self, load: int) -> float:
        return 0

    def costs(self, request: Json, sent: Sequence[Sequence[Json]]) -> list[float]:
        if (due := int(request["timestamp"] // (1000 * self.eviction_interval_secs))) > self.sweeps:
            self.sweeps = due
            for replica in range(len(sent)):
                self.trim(replica)
        loads = [len(unfinished(request, earlier)) for earlier in sent]
        low, high = min(loads), max(loads)
        imbalanced = high - low > self.balance_abs_threshold and high > low * self.balance_rel_threshold
        matched, favourites = (0, set()) if imbalanced else self.favourites(tokens(request))
        if matched / request["input_length"] <= self.cache_threshold:
            return [float(load) for load in loads]
        return [self.rank(load) if replica in favourites else float("inf") for replica, load in enumerate(loads)]

    def record(self, request: Json, replica: int) -> None:
        node, rest = self.root, tokens(request)
        while rest:
            child = node.children.setdefault(rest[0], Node(rest, {replica}, {}))
            shared = common(rest, child.text)
            if shared < len(child.text):
                head = Node(child.text[:shared], child.owners, dict(child.stamps), {child.text[shared]: child})
                child.text = child.text[shared:]
                child = node.children[rest[0]] = head
            child.stamps.setdefault(replica, 0)
            node, rest = child, rest[shared:]
        self.clock += 1
        node.stamps[replica] = self.clock

    def trim(self, replica: int) -> None:
        while True:
            held = [(parent, node) for parent, node in self.root.walk() if replica in node.stamps]
            if self.chars_per_token * sum(len(node.text) for _, node in held) <= self.max_tree_size:
                return
            ends = [pair for pair in held if not any(replica in child.stamps for child in pair[1].children.values())]
            parent, node = min(ends, key=lambda pair: pair[1].stamps[replica])
            del node.stamps[replica]
            if not node.stamps:
                del parent.children[node.text[0]]


@dataclass
class VllmCacheAware(SglangCacheAware):
    eviction_interval_secs: int = 120
    max_tree_size: int = 2**25
    chars_per_token: float = 8

    def favourites(self, prompt: Tokens) -> tuple[int, set[int]]:
        for node, matched in list(self.path(prompt))[-1:]:
            return matched, set(node.stamps)
        return 0, set()

    def rank(self, load: int) -> float:
        return load


def full_blocks(request: Json) -> set[Tokens]:
    return {tuple(request["hash_ids"][: n + 1]) for n in range(request["input_length"] // BLOCK)}


@dataclass
class DynamoKv:
    overlap_score_credit: float = 1
    prefill_load_scale: float = 1
    decode_active_request_weight: float = 0

    def overlap(self, request: Json, earlier: Sequence[Json]) -> int:
        stored = (full_blocks(other) for other in earlier if other["first_token_ms"] <= request["timestamp"])
        return len(full_blocks(request) & set().union(*stored))

    def cost(self, request: Json, earlier: Sequence[Json]) -> float:
        active = unfinished(request, earlier)
        prefilling = (other for other in active if other["first_token_ms"] > request["timestamp"])
        backlog = sum(other["input_length"] - BLOCK * self.overlap(other, earlier) for other in prefilling)
        credit = self.overlap_score_credit * self.overlap(request, earlier)
        prefill = max(0.0, float(backlog + request["input_length"]) / BLOCK - credit)
        held = len(full_blocks(request).union(*map(full_blocks, active)))
        return self.prefill_load_scale * prefill + held + self.decode_active_request_weight * len(active)

    def costs(self, request: Json, sent: Sequence[Sequence[Json]]) -> list[float]:
        return [self.cost(request, earlier) for earlier in sent]

    def record(self, request: Json, replica: int) -> None:
        pass


def objections(rule: Rule, replicas: int, log: Sequence[Json]) -> Iterator[str]:
    """Every decision in the log that the rule does not allow. A row's `cost`, if it has one, must be the rule's."""
    sent: list[list[Json]] = [[] for _ in range(replicas)]
    for number, request in enumerate(log):
        costs, replica = rule.costs(request, sent), request["replica"]
        if costs[replica] > min(costs) + 1e-9 or abs(request.get("cost", costs[replica]) - costs[replica]) > 1e-9:
            yield f"request {number} went to replica {replica}, and the costs were {costs}"
        rule.record(request, replica)
        sent[replica].append(request)


def by_first_use(replicas: Sequence[int]) -> list[int]:
    """Renumbers replicas in the order in which they first appear."""
    order = list(dict.fromkeys(replicas))
    return [order.index(replica) for replica in replicas]
