"""Turns a lock into an environment to work in, or into a Dockerfile."""
