"""Chunk tasks, and the workers that run them."""
