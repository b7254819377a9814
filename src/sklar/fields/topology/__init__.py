"""Cell complexes on grids and meshes, and the Euler characteristics of excursion sets."""
