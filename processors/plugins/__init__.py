"""Call the functions of users' plugins on the events of a chunk."""
