"""Processes, the network and files: everything that touches the outside."""
