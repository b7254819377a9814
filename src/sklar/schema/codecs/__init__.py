"""The conversion of each type of column to floats and back, which `ColumnSchema` imports on first use."""
