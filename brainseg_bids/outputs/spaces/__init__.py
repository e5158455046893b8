"""``--output-spaces``: maps and transforms in a template's space."""
