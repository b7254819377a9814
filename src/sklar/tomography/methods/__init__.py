"""The reconstruction methods. Each maps `Measurements` and its own options to an `ImageEstimate`."""
