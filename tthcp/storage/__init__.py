"""File systems, Parquet tables, the event store, and the formats of stored results."""
