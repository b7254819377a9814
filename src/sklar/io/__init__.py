"""Reading and writing tables, arrays and models."""
