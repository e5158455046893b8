"""``--longitudinal``: the joint analysis of a participant's sessions."""
