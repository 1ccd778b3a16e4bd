"""Users' plugins: what they declare, the files that they consist of, and how they are loaded."""
