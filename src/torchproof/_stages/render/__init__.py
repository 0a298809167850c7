"""The table as a site, Markdown, CSV, JSON and a badge."""
