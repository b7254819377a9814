"""Special functions of folded probabilities."""
