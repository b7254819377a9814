"""One module per command, each defining a Click command of its own name."""
