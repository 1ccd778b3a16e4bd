"""`process` beside compiled RDataFrame."""
