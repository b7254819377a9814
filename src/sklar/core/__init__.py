"""Parameter declarations, argument validation, data frame conversion and typed errors."""
