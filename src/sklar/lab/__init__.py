"""The web interface of `sklar lab`. Each view generates a script from its controls, runs it, and shows both."""
