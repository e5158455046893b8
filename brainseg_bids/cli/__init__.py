"""The two commands: arguments, progress and exit codes."""
