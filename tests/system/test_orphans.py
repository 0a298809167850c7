"""What a torchproof that was killed outright leaves behind."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from torchproof._system import orphans

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there a job holds the tree")

# One child leaves the process group, as torchrun's workers do; the other forgets its variables.
FAMILY = """
import os, subprocess, sys, time
leaver = subprocess.Popen(["/bin/sleep", "600"], start_new_session=True)
forgetter = subprocess.Popen(["/bin/sleep", "600"], env={})
with open(sys.argv[1], "w") as file:
    print(os.getpid(), forgetter.pid, leaver.pid, file=file)
time.sleep(600)
"""
LAUNCHERS = {
    "torchproof": "from torchproof._system.process import run; run(argv)",
    "kit": "from torchproof._probing.standalone.kit_launching import launch\n"
    "launch(argv, os.environ, '.', 600)",
}
NEXT_RUN = [sys.executable, "-c", "from torchproof._system.process import run; run(['true'])"]


def is_alive(member):
    with contextlib.suppress(psutil.NoSuchProcess):
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.fixture
def start(tmp_path):
    """Starts a parent, and gives it with the probe, the forgetter and the leaver."""
    everyone, path = [], tmp_path / "pids"

    def start(launcher="torchproof"):
        code = f"import os, sys; argv = sys.argv[1:]\n{LAUNCHERS[launcher]}"
        parent = psutil.Popen([sys.executable, "-c", code, sys.executable, "-c", FAMILY, path])
        assert eventually(lambda: path.exists() and path.read_text())
        everyone.extend([parent, *map(psutil.Process, map(int, path.read_text().split()))])
        return everyone

    yield start
    for member in filter(is_alive, everyone):
        member.kill()


@pytest.mark.parametrize(("launcher", "reach"), [("torchproof", 3), ("kit", 2)])
def test_children_die_with_us(start, launcher, reach):
    parent, *family = start(launcher)
    parent.kill()
    parent.wait()
    assert eventually(lambda: not any(map(is_alive, family[:reach])))


def test_the_next_run_ends_survivors_but_only_once_their_run_is_dead(start):
    parent, probe, _, leaver = start()
    subprocess.run(NEXT_RUN, check=True)
    assert is_alive(probe)
    assert is_alive(leaver)
    for watcher in set(parent.children()) - {probe}:
        watcher.kill()
    parent.kill()
    subprocess.run(NEXT_RUN, check=True)
    assert eventually(lambda: not is_alive(probe) and not is_alive(leaver))


@pytest.mark.parametrize("owner", ["1", "{dead}@another-host-or-container"])
def test_a_process_whose_run_cannot_be_shown_dead_is_left_alone(owner):
    with subprocess.Popen(["true"]) as dead:
        variables = {**os.environ, orphans.new_marker()[0]: owner.format(dead=dead.pid)}
    with subprocess.Popen(["sleep", "600"], env=variables) as bystander:
        subprocess.run(NEXT_RUN, check=True)
        ended = bystander.poll()
        bystander.kill()
    assert ended is None
