"""An autoregressive model of a table: each column given the columns before it, on the scale of its margin."""
