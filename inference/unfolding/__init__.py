"""Parton-level histograms from a normalizing flow."""
