"""Joint distributions: a copula with a margin for each column, and the queries that they answer."""
