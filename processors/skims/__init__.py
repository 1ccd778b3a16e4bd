"""Skims: the cuts that are safe under every shift, and the record that each skim file holds."""
