"""One module a command, each with `add_arguments(parser)` and `execute(args)`.

`execute` imports its workflow itself, so that `--help` loads nothing heavy.
"""
