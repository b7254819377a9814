"""Rules that hold between the columns of every row."""
