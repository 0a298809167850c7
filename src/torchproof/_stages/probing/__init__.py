"""Runs probes inside an environment, and describes the host that they ran on."""

from torchproof._stages.probing.host import detect_host
from torchproof._stages.probing.portable.catalog import Probe
from torchproof._stages.probing.running import Exchange, probe_variables, run_probes
from torchproof._stages.probing.selection import command_probe, select_probes

__all__ = [
    "Exchange",
    "Probe",
    "command_probe",
    "detect_host",
    "probe_variables",
    "run_probes",
    "select_probes",
]
