"""A real Ray cluster that stays on this machine's loopback interface."""

import os
import secrets
from collections.abc import Iterator
from unittest import mock

import pytest

# Ray reads these when it is imported, and its processes inherit them.
os.environ.update(
    # Despite its name this applies on Linux too: bind 127.0.0.1, and never probe a public address to find another.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    # A token of its own, so that Ray neither reads nor writes one in the home folder.
    RAY_AUTH_MODE="token",
    RAY_AUTH_TOKEN=secrets.token_hex(),
    # Nor may servesim reach the Hugging Face hub or a developer's cache.
    HF_HUB_OFFLINE="1",
    HF_HUB_CACHE=os.devnull,
)


@pytest.fixture(scope="session")
def cluster() -> Iterator[None]:
    import ray

    # With no dashboard and no usage statistics, Ray still starts a server that asks the clouds' metadata addresses
    # where it is running. No setting turns that off, and tasks don't need the server.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},  # A TPU that it found would be looked up at a metadata address too.
            include_dashboard=False,
            object_store_memory=256 << 20,
            _node_ip_address="127.0.0.1",
            # Workers on other machines would not have the package.
            runtime_env={"worker_process_setup_hook": lambda: __import__("sys").modules.update(servesim=None)},
        )
    try:
        assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
        yield
    finally:
        ray.shutdown()
