"""One module per section of the page. Each has a docstring (title, then method), `PEERS` and `tables()`."""
