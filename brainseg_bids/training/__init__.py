"""Training of the two networks. Needs the ``train`` extra."""
