"""The network that is trained when the user brings none."""
