"""Finding the inputs in a raw BIDS dataset."""
