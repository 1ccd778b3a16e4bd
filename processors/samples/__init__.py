"""Normalisation and stitching of datasets."""
