"""A cluster of two nodes, each in its own network namespace, with one core each and no way out.

To run these alone: scripts/isolated python -m pytest tests/ray
"""

import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import pytest

collect_ignore_glob = [] if os.environ.get("ANABRANCH_ISOLATED") else ["test_*.py"]

HEAD, OTHER = "192.0.2.1", "192.0.2.2"
ADDRESS = f"{HEAD}:6379"
# Ray learns its own address from its route to a public one. What a node starts inherits the switch
# against that. The command itself would then refuse to make a cluster, so it is told the address.
RAY_START = """
from ray.scripts import scripts
scripts.ray_constants.ENABLE_RAY_CLUSTER = True
scripts.services.node_ip_address_from_perspective = lambda _: {!r}
# This server runs even without a dashboard, to ask metadata services which cloud it is in.
scripts.services.start_api_server = lambda *_, **__: (None, None)
scripts.main()
"""


def start_node(enter, address, logs, *options):
    quiet = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    start = [*enter, sys.executable, "-c", RAY_START.format(address), "start"]
    node = [f"--node-ip-address={address}", "--num-cpus=1", "--object-store-memory=200000000"]
    with (logs / f"{address}.log").open("w") as log:
        command = [*start, *node, "--disable-usage-stats", *options]
        status = subprocess.call(command, env=os.environ | quiet, stdout=log, stderr=log)
    assert status == 0, Path(log.name).read_text()


@pytest.fixture(scope="session")
def two_nodes(tmp_path_factory):
    """Joins this process to the cluster. Its processes end with the process namespace."""
    import ray

    import anabranch.ray

    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    # By default workers give way to every other process, and then take minutes on a busy machine.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
    logs = tmp_path_factory.mktemp("logs")
    host = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"], stdout=subprocess.PIPE
    )
    host.stdout.readline()
    enter = ["nsenter", f"--target={host.pid}", "--net"]
    for prefix, line in [
        ([], f"link add near type veth peer name far netns {host.pid}"),
        ([], f"address add {HEAD}/24 dev near"),
        ([], "link set near up"),
        (enter, f"address add {OTHER}/24 dev far"),
        (enter, "link set far up"),
        (enter, "link set lo up"),
    ]:
        subprocess.run([*prefix, "ip", *line.split()], check=True)
    start_node([], HEAD, logs, "--head", "--port=6379", "--include-dashboard=false")
    start_node(enter, OTHER, logs, f"--address={ADDRESS}")
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    anabranch.ray.Cluster(address=ADDRESS)
    assert {node["NodeManagerAddress"] for node in ray.nodes()} == {HEAD, OTHER}
    yield
    ray.shutdown()
    for process in ("self", host.pid):
        lines = Path(f"/proc/{process}/net/snmp").read_text().splitlines()
        counts = dict(zip(lines[0].split(), lines[1].split(), strict=True))
        assert counts["OutNoRoutes"] == "0", "something looked for another host"
    host.kill()
    host.wait()


@pytest.fixture
def eventually():
    def wait(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)
        return result

    return wait
