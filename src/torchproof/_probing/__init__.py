"""Runs probes inside an environment, and describes the host that they ran on."""
