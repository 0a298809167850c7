"""Publishes results: the site, Markdown, CSV, JSON, a badge and JUnit."""
