"""Finding inputs, and naming and writing outputs."""
