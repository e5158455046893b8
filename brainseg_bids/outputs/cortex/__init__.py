"""``--morphometry``: the Desikan-Killiany parcels and cortical thickness."""
