"""`sklar.fit`: automatic selection of margins and dependence for a table."""
