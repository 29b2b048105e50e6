"""The real `hgrec serve`, on a free loopback port."""

import http.client
import json
import re
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from unittest import mock
from urllib.parse import urlencode

import uvicorn

from hgrec_jax.cli import main


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, {"Content-Type": "application/json"} | (headers or {}))
            response = connection.getresponse()
            if path.startswith("/metrics") and response.status == 200:
                return response.status, response.read().decode()
            assert response.headers["Content-Type"] == "application/json", response.read()
            return response.status, json.loads(response.read())

    def get(self, path, headers=None, **query):
        return self.send("GET", f"{path}?{urlencode(query, doseq=True)}", headers=headers)

    def post(self, **body):
        return self.send("POST", "/recommend", json.dumps(body))


def items(response):
    status, body = response
    assert status == 200, body
    return [row["item"] for row in body["items"]]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def served(*arguments):
    """In a thread of this process, which has compiled most of it already."""
    servers, make = [], uvicorn.Server
    with mock.patch.object(uvicorn, "Server", lambda config: servers.append(make(config)) or servers[0]):
        thread = threading.Thread(target=main, args=(["serve", *map(str, arguments), "--port", "0"],))
        thread.start()
        wait_until(lambda: not thread.is_alive() or (servers and servers[0].started))
    try:
        yield Client(servers[0].servers[0].sockets[0].getsockname()[1])
    finally:
        servers[0].should_exit = True
        thread.join()


@contextmanager
def served_by(command, folder, **options):
    """In a process of its own, which Ctrl-C must end with no traceback."""
    arguments = [*command, "serve", str(folder), "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stderr.readline()
            assert (address := re.search(r"http://127.0.0.1:(\d+)", line)), line
            yield Client(int(address[1]))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "hgrec: interrupted\n"
