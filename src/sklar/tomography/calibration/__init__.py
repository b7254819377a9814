"""Instrument faults of a few views: backgrounds, gains, offsets and correlated noise."""
