"""Parse dataset lists, read the metadata of their ROOT files, and split them into chunks."""
