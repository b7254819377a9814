"""Reading of measurements from files: scans with their angles, flats and darks; chords; and beam profiles."""
