"""`tthcp sync`: event-by-event CSV files, and the difference between two of them."""
