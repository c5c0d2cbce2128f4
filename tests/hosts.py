"""A Ray cluster of three hosts, which share an S3 server and nothing else.

Each has a network namespace on one bridge, its own processes, and a disk that the others cannot
see. The head has no CPUs for work, as in cluster.yaml.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import psutil
import pytest

from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT
from tests.s3 import s3_server

BRIDGE = "10.77.0.1"
ADDRESSES = {"head": "10.77.0.2", "one": "10.77.0.3", "two": "10.77.0.4"}
DASHBOARD = f"http://{ADDRESSES['head']}:8265"

# Waits for its end of the link, which can only be made once its namespace is there.
_BOOT = """
set -e
mount --bind "$0" "$HOME"; mount -t tmpfs none "$0/.."; mount -t tmpfs none /dev/shm
until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up; ip address add "$1/24" dev eth0; ip link set eth0 up
shift; exec "$@"
"""


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


@contextmanager
def three_hosts():
    is_alone = sys.platform == "linux" and len(socket.if_nameindex()) == 1
    if not (is_alone and os.geteuid() == 0 and shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs ip, unshare, and root in a network namespace with the loopback alone")
    with ExitStack() as stack:
        ip("link add bridge0 type bridge")
        stack.callback(ip, "link delete bridge0")
        ip(f"address add {BRIDGE}/24 dev bridge0")
        ip("link set bridge0 up")
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        variables, owner = stack.enter_context(s3_server(BRIDGE))
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        for name, value in variables.items():
            patch.setenv(name, value)
        # pytest's paths are too long for sockets.
        hosts = Hosts(Path(stack.enter_context(tempfile.TemporaryDirectory())), owner)
        for name in ADDRESSES:
            stack.callback(hosts.switch_off, name)
            hosts.boot(name)
        yield hosts


class Hosts:
    def __init__(self, folder, s3):
        self.s3, self._folder, self._running = s3, folder, {}
        (home := folder / "home").mkdir()
        self._environment = os.environ | {
            **dict.fromkeys(["HOME", "TMPDIR", "RAY_TMPDIR"], str(home)),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "GLOO_SOCKET_IFNAME": "eth0",
            "OMP_NUM_THREADS": "1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        for name in ("RAY_ADDRESS", "RAY_OVERRIDE_RESOURCES", "RAYGRAPH_CACHE"):
            self._environment.pop(name, None)

    def disk(self, name):
        return self._folder / "disks" / name

    def boot(self, name):
        """With an empty disk."""
        shutil.rmtree(disk := self.disk(name), ignore_errors=True)
        disk.mkdir(parents=True)
        # With this file, Ray does not ask the clouds' metadata addresses where it is.
        (disk / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        address = ADDRESSES[name]
        start = f"ray start --block --node-ip-address={address} --object-store-memory={1 << 30}"
        if name == "head":
            start += f" --head --num-cpus=0 --dashboard-host={address}"
        else:
            start += f" --address={ADDRESSES['head']}:6379 --num-cpus=2"
        apart = "unshare --net --mount --pid --fork --kill-child --mount-proc"
        command = [*apart.split(), "sh", "-c", _BOOT, disk, address, *start.split()]
        stack = self._running[name] = ExitStack()
        process = stack.enter_context(ended_at_exit(command, env=self._environment, cwd="/"))
        stack.callback(process.kill)  # and with it, all of the host's processes
        wait_until(lambda: psutil.Process(process.pid).children())
        ip(f"link add to-{name} type veth peer name eth0 netns {process.pid}")
        stack.callback(ip, f"link delete to-{name}")
        ip(f"link set to-{name} master bridge0 up")
        wait_until(lambda: socket.socket().connect_ex((ADDRESSES["head"], 8265)) == 0, 180)
        wait_until(lambda: address in self._alive(), 180)

    def switch_off(self, name):
        if name in self._running:
            self._running.pop(name).close()

    def cut(self, name):
        """Its packets vanish. Its processes go on, and its own link stays up."""
        ip(f"link set to-{name} nomaster")

    def replace(self, name):
        self.switch_off(name)
        wait_until(lambda: ADDRESSES[name] not in self._alive(), 180)
        self.boot(name)

    def bytes_so_far(self):
        """For each host, and for "s3": what it has sent, and what it has received."""
        links = psutil.net_io_counters(pernic=True)
        own = {name: links[f"to-{name}"] for name in ADDRESSES}
        counts = {name: (link.bytes_recv, link.bytes_sent) for name, link in own.items()}
        return counts | {"s3": (links["bridge0"].bytes_sent, links["bridge0"].bytes_recv)}

    @contextmanager
    def job(self, log, *words):
        """`ray job submit`, whose output goes to the file `log`. It must end well."""
        submit = ["ray", "job", "submit", "--address", DASHBOARD, "--", *map(str, words)]
        with (
            log.open("w") as file,
            ended_at_exit(submit, env=self._environment, stdout=file, stderr=file) as process,
        ):
            yield
            assert process.wait(900) == 0, log.read_text()[-4000:]

    def _alive(self):
        """Not by Ray's client, which keeps the token of the first Ray that this process met."""
        headers = {"Authorization": f"Bearer {self._environment['RAY_AUTH_TOKEN']}"}
        try:
            with urlopen(
                Request(f"{DASHBOARD}/api/v0/nodes", headers=headers), timeout=30
            ) as reply:
                nodes = json.load(reply)["data"]["result"]["result"]
        except OSError:  # The dashboard is still starting.
            return []
        return [node["node_ip"] for node in nodes if node["state"] == "ALIVE"]
