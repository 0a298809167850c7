"""Runs probes inside an environment, and describes the host that they ran on."""

from torchproof._probing.host import detect_host
from torchproof._probing.running import Exchange, probe_variables, run_probes
from torchproof._probing.selection import command_probe, select_probes
from torchproof._probing.standalone.built_in import Probe

__all__ = [
    "Exchange",
    "Probe",
    "command_probe",
    "detect_host",
    "probe_variables",
    "run_probes",
    "select_probes",
]
