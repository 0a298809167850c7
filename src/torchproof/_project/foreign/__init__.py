"""Reads the locks of other tools: uv.lock, poetry.lock and pylock.toml."""
