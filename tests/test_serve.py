"""`raygraph serve`, over HTTP on the loopback address."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from ipaddress import ip_address

import psutil
import pytest

import raygraph
from tests.clusters import ended_at_exit, wait_until
from tests.graphs import generated_tables

TOKEN = "sixteen letters, and more"


def test_another_host_needs_a_token(refusal, monkeypatch):
    monkeypatch.setenv("RAYGRAPH_TOKEN", "short")
    assert "set RAYGRAPH_TOKEN" in refusal("serve", "run", "--host", "0.0.0.0")


@pytest.mark.slow
def test_it_serves_on_the_loopback_and_takes_a_newer_job(tmp_path):
    def trained(num_nodes):
        tables = generated_tables(tmp_path, num_nodes)
        run = raygraph.run(*tables, tmp_path / "job", epochs=2, runtime="local", overwrite=True)
        rows = run.score([3, 7]).to_pylist()
        return 200, [row | {"score": pytest.approx(row["score"], 1e-4)} for row in rows]

    def ask(body=b'{"ids": [3, 7]}', method="POST", token=TOKEN):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request(method, "/", body, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        return response.status, json.loads(response.read())

    def keep_asking():
        answers = [ask()]
        while not done.wait(0.02):
            answers.append(ask())
        return answers

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    old, done = trained(600), threading.Event()
    words = [sys.executable, "-m", "raygraph", "serve", tmp_path / "job/run", "--port", str(port)]
    environment = os.environ | {"RAYGRAPH_TOKEN": TOKEN}
    with ended_at_exit(words, env=environment, stdout=subprocess.PIPE, text=True) as server:
        assert f"at http://127.0.0.1:{port}" in server.stdout.readline()
        assert ask() == old
        assert (ask(token="")[0], ask(method="GET")[0], ask(b" " * (3 << 20))[0]) == (401, 405, 413)
        children, listening = psutil.Process(server.pid).children(recursive=True), []
        for child in children:
            with suppress(psutil.NoSuchProcess):
                listening += [c.laddr for c in child.net_connections() if c.status == "LISTEN"]
        assert port in [address.port for address in listening]
        hosts = {ip_address(address.ip.removeprefix("::ffff:")) for address in listening}
        assert all(host.is_loopback for host in hosts), listening

        with ThreadPoolExecutor(2) as pool:
            askers = [pool.submit(keep_asking) for _ in range(2)]
            try:
                new = trained(700)
                wait_until(lambda: ask() == new)
            finally:
                done.set()
        assert all(answer in (old, new) for asker in askers for answer in asker.result())
        assert ask(b'{"ids": [650]}')[0] == 200
        server.terminate()
        assert server.wait(60) == 130
        assert not psutil.wait_procs(children, 30)[1]
