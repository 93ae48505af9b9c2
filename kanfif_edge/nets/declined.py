"""How a rewrite says that it does not apply."""


class Declined(Exception):
    """The layer or node is left as it stands. The message says why, and is shown after its name."""
