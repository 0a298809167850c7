"""A real one-node Slurm cluster on loopback, kept in a temporary folder."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=5
NodeName=node NodeHostname={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000 Gres=gpu:a100:1
PartitionName=main Nodes=node Default=YES MaxTime=INFINITE State=UP
PartitionName=hidden Nodes=node Hidden=YES MaxTime=INFINITE State=UP
"""


def why_not():
    if not (shutil.which("slurmctld") and shutil.which("slurmd")):
        return "needs Slurm's daemons (Debian: slurmctld slurmd slurm-client)"
    return "Slurm's node daemon needs root" if os.geteuid() else ""


@contextlib.contextmanager
def cluster():
    """Gives the path for SLURM_CONF."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as daemons:
        config = Path(folder, "slurm.conf")
        host = socket.gethostname().partition(".")[0]
        ports = {"controller_port": _free_port(), "node_port": _free_port()}
        config.write_text(CONFIG.format(host=host, folder=folder, **ports))
        Path(folder, "gres.conf").write_text("Name=gpu Type=a100 File=/dev/null\n")
        Path(folder).chmod(0o755)  # for a client that is not root
        env = {**os.environ, "SLURM_CONF": str(config)}
        log = daemons.enter_context(Path(folder, "log").open("w+"))
        for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]):
            daemon = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            daemons.callback(daemon.wait)
            daemons.callback(daemon.terminate)
        deadline = time.monotonic() + 120
        while b"idle\n" not in _node_state(env):
            assert time.monotonic() < deadline, Path(log.name).read_text()
            time.sleep(0.3)
        yield config


def _node_state(env):
    return subprocess.run(["sinfo", "-ho", "%t"], env=env, capture_output=True).stdout


def _free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
