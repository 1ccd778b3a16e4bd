"""The output directory: stage records, transactions and the lock."""
