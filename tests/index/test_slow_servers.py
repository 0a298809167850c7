"""A server that drips is given up on, and one that is merely slow is not."""

import contextlib
import gzip
import logging
import random
import signal
import socketserver
import subprocess
import sys
import threading
import time

import pytest

from support.cli import COMMAND
from torchproof._errors import NetworkError
from torchproof._index import conda, net
from torchproof._system import process

OK = b"HTTP/1.1 200 OK\r\n"
DRIPS = {
    "headers": OK + b"X-Padding: ",
    "body": OK + b"Content-Length: 1000000\r\n\r\n",
    "chunk": OK + b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n",
    "redirect": b"HTTP/1.1 302 Found\r\nLocation: /x\r\nContent-Length: 1000000\r\n\r\n",
}


@contextlib.contextmanager
def serving(pieces):
    """Answers with what `pieces(path)` yields. Gives the address, and an event set when asked."""
    asked, over = threading.Event(), threading.Event()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                while request := self.request.recv(2**16):
                    asked.set()
                    for piece in pieces(request.split()[1]):
                        self.request.sendall(piece)
                        if over.wait(0.05):
                            return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", asked
        finally:
            over.set()
            server.shutdown()


def drip(start):
    yield start
    while True:
        yield b"x"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(net, "STALL_SECONDS", 1.5)
    monkeypatch.setattr(net, "_stalls", net.Outages())  # a port may be given out again
    monkeypatch.setattr(process, "FIRST_NOTICE_SECONDS", 0.1)


@pytest.mark.parametrize("where", DRIPS)
def test_a_drip_is_announced_and_then_a_network_error(where, impatient, caplog):
    with serving(lambda _: drip(DRIPS[where])) as (url, _), caplog.at_level(logging.INFO):
        with pytest.raises(NetworkError, match="next to nothing"):
            net.get(url)
        assert f"still waiting for {url}" in caplog.text


def test_an_address_that_stalled_is_not_waited_for_again(impatient):
    with serving(lambda _: drip(DRIPS["body"])) as (url, asked):
        for is_asked in (True, False):
            asked.clear()
            with pytest.raises(NetworkError, match="next to nothing"):
                net.get(url)
            assert asked.is_set() == is_asked


def test_a_conda_channel_that_drips_is_given_up_on_too(impatient, monkeypatch):
    monkeypatch.setattr(conda, "PATIENT_POLLS", 2)
    with (
        serving(lambda _: drip(DRIPS["body"])) as (url, _),
        pytest.raises(NetworkError, match="next to nothing"),
    ):
        conda.query(url, ["noarch"], ["pytorch"])


def test_drips_that_were_given_up_on_keep_no_connection_from_others(impatient):
    def pieces(path):
        return drip(DRIPS["headers"]) if path == b"/" else [OK + b"Content-Length: 2\r\n\r\nok"]

    def give_up(url):
        with pytest.raises(NetworkError):
            net.get(url)

    with serving(pieces) as (url, _):
        process.each(give_up, [url] * 8)
        assert net.get(f"{url}/sound").body == b"ok"


@pytest.mark.parametrize("packed", [False, True])
def test_slow_downloads_finish_and_so_do_those_queued_behind_them(packed, impatient):
    content = random.Random(0).randbytes(200_000)
    sent = gzip.compress(content) if packed else content
    parts = [sent[start : start + 4000] for start in range(0, len(sent), 4000)]
    if packed:
        head = b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
        parts = [b"%x\r\n%b\r\n" % (len(part), part) for part in (*parts, b"")]
    else:
        head = b"Content-Length: %d\r\n\r\n" % len(sent)

    def download(url):
        return net.request(url, lambda response: b"".join(response.iter_content(2**20)))

    with serving(lambda _: [OK + head, *parts]) as (url, _):
        assert process.each(download, [url] * 8) == [content] * 8


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("where", ["headers", "body"])
def test_ctrl_c_stops_a_plan_while_the_index_still_drips(where, project):
    with serving(lambda _: drip(DRIPS[where])) as (url, asked):
        project.configure(source=["pytorch"], below=f'[indexes]\npytorch = "{url}"\npypi = "{url}"')
        with subprocess.Popen([*COMMAND, "plan"], cwd=project.folder) as planning:
            try:
                assert asked.wait(120)
                time.sleep(0.2)
                planning.send_signal(signal.SIGINT)
                assert planning.wait(net.STALL_SECONDS / 2) == 130
            finally:
                planning.kill()
