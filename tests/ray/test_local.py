"""With no cluster to join, the package starts a Ray that keeps to this machine."""

import subprocess
import sys

import manual

OWN_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SCRIPT = """
import subprocess, numpy as np, ray, anabranch.ray

f = anabranch.ray.value_and_grad(lambda w, x: (w * x).sum(), workers=2)
assert f(2.0, np.arange(5.0)) == (20, 10)
assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
names, counts = (line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:"))
assert dict(zip(names, counts))["OutNoRoutes"] == "0", "something looked for another host"
for line in subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines():
    assert "127.0.0.1" in line.split()[3] or "[::1]" in line.split()[3], line
"""


def test_a_local_ray_asks_nothing_of_other_hosts():
    subprocess.run([*OWN_NETWORK, sys.executable, "-c", SCRIPT], check=True, timeout=300)


def test_an_address_where_nothing_listens_is_unavailable():
    script = "import anabranch.ray; anabranch.ray.Cluster(address='127.0.0.1:9')"
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert "Error: no Ray cluster answers at 127.0.0.1:9" in result.stderr


def test_the_examples_of_the_manual_run(tmp_path):
    manual.check("docs/ray.md", tmp_path, under=OWN_NETWORK)
