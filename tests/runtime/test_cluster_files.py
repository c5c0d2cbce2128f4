"""cluster.yaml: Ray's validator, and its commands through `ray up` with the local provider."""

import getpass
import os
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests.clusters import ended_at_exit, wait_until
from tests.conftest import ROOT
from tests.graphs import generated_tables


@pytest.fixture
def config():
    return yaml.safe_load((ROOT / "cluster.yaml").read_text())


def test_the_config_is_valid_and_takes_none_of_rays_default_commands(config):
    own = {name: list(value) for name, value in config.items() if name.endswith("_commands")}
    filled = prepare_config(config)
    validate_config(filled)
    for kind in ("head", "worker"):
        assert filled[f"{kind}_setup_commands"] == own["setup_commands"]
        assert filled[f"{kind}_start_ray_commands"] == own[f"{kind}_start_ray_commands"]
        assert "ulimit -n 65536;" in own[f"{kind}_start_ray_commands"][0]
    assert "--dashboard-host=127.0.0.1" in own["head_start_ray_commands"][0]


def test_the_ray_job_runs_a_script_that_exists_on_the_same_ray(config):
    spec = yaml.safe_load((ROOT / "jobs/rayjob.yaml").read_text())["spec"]
    assert (ROOT / spec["entrypoint"].split()[1].removeprefix("/raygraph/")).is_file()
    assert f"=={spec['rayClusterSpec']['rayVersion']}'" in " ".join(config["setup_commands"])


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_ray_up_installs_starts_and_runs_a_job(config, tmp_path):
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/bin")
    if not (sshd and shutil.which("rsync") and os.geteuid() == 0) or len(socket.if_nameindex()) > 1:
        pytest.skip("needs sshd, rsync, and root in a network namespace with the loopback alone")
    if f"=={version('ray')}'" not in " ".join(config["setup_commands"]):
        pytest.skip("needs the versions that cluster.yaml pins")
    with tempfile.TemporaryDirectory() as name:  # pytest's paths are too long for sockets.
        node, client = Path(name, "node"), Path(name, "client")
        environment = {
            "HOME": str(client),
            "RAY_AUTH_MODE": "token",
            "RAY_TMPDIR": str(client),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        environment |= {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}

        def run(*words, cwd=client):
            done = subprocess.run(
                list(map(str, words)),
                cwd=cwd,
                env=environment,
                capture_output=True,
                text=True,
                timeout=500,
            )
            assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
            return done.stdout

        source = shutil.copytree(
            ROOT, client / "source", ignore=shutil.ignore_patterns(".*", "tests", "dist", "build")
        )
        run(
            "python",
            "-m",
            "pip",
            "wheel",
            "--no-deps",
            "--no-build-isolation",
            "-w",
            "dist",
            source,
        )
        run("ray", "get-auth-token", "--generate")
        for key in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        # There is no index to install from, so the node's environment sees this one's packages.
        run("python", "-m", "venv", "--without-pip", node / "raygraph-env")
        (packages,) = (node / "raygraph-env").glob("lib/*/site-packages")
        (packages / "shared.pth").write_text(site.getsitepackages()[0])
        script = (Path(sys.executable).parent / "ray").read_text().partition("\n")[2]
        (node / "raygraph-env/bin/ray").write_text(f"#!{node}/raygraph-env/bin/python\n{script}")
        (node / "raygraph-env/bin/ray").chmod(0o755)
        (node / ".profile").write_text(". ~/.bashrc")
        (node / ".bashrc").touch()

        for part in ("available_node_types", "head_node_type"):
            del config[part]
        config["provider"] = {"type": "local", "head_ip": "127.0.0.1", "worker_ips": []}
        config |= {"min_workers": 0, "max_workers": 0}
        config["auth"] = {"ssh_user": getpass.getuser(), "ssh_private_key": str(client / "user")}
        (client / "cluster.yaml").write_text(yaml.safe_dump(config))
        options = {
            "AuthorizedKeysFile": client / "user.pub",
            "StrictModes": "no",
            "PidFile": "none",
            "SetEnv": f"HOME={node} RAY_TMPDIR={node} PIP_NO_INDEX=1 RAY_USAGE_STATS_ENABLED=0",
        }
        (client / "sshd").write_text("".join(f"{key} {value}\n" for key, value in options.items()))
        # Everything that the server starts is in its process namespace, and ends with it.
        server = "mount -t tmpfs none /run && mkdir /run/sshd && "
        server += f"exec {sshd} -D -e -f {client}/sshd -h {client}/host"
        with ended_at_exit(
            ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", server]
        ) as process:
            try:
                wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", 22)) == 0)
                run(
                    "ray",
                    "up",
                    "--yes",
                    "--no-config-cache",
                    "--disable-usage-stats",
                    "cluster.yaml",
                )
                (join,) = config["worker_start_ray_commands"]
                run("ray", "exec", "cluster.yaml", f"export RAY_HEAD_IP=127.0.0.1; {join}")
                nodes = run("ray", "list", "nodes", "--address", "http://127.0.0.1:8265")
                assert nodes.count("ALIVE") == 2
                job = (
                    "sh",
                    ROOT / "jobs/tables_to_predictions.sh",
                    *generated_tables(tmp_path),
                    tmp_path,
                    "--epochs",
                    2,
                )
                run("ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *job)
            finally:
                process.kill()
        assert (packages / "raygraph/cli/parser.py").is_file()
    assert (tmp_path / "predictions.parquet").is_file()
