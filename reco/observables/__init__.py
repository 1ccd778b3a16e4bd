"""The definition of every observable."""
