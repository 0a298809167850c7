"""Finds what another tool's lock will install that won't work."""
