"""One module per tab, each with `build_ui`, `register_server` and the scripts that its controls generate."""
