"""Classification by Bayes' rule, with margins and a copula for each class."""
