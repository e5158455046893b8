"""``--atlas``: a template's labels on the scan's grid, with their statistics."""
