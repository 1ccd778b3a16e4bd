"""The inputs, loss and outputs of each kind of network."""
