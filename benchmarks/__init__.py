"""Side-by-side timings and simulation studies. `python -m benchmarks` rewrites `docs/benchmarks.md`."""
