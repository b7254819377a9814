"""Cache-sized blocks, the thread pool, and joblib jobs."""
