"""Label maps to MR images, for training, phantoms and tests."""
