"""Detection of the rules that hold in every row beyond chance, and parsing of declared ones. See `detection`."""
