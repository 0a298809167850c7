"""Fetches and builds packages that come as source: repositories, folders and archives."""
