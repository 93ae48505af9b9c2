"""Other people's KANs, as our own layers: efficient-kan, pykan and FastKAN."""
