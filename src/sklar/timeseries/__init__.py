"""Time series models: a filter for each column, dependent innovations, simulated paths and backtests."""
