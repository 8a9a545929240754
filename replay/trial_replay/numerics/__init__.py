"""Array types, logarithms, intervals and binomial tails. Nothing here knows about trials."""
