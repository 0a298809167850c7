"""Scheduled runs on GitHub Actions: the workflow file, its jobs, and the history it keeps."""
