"""The models of a state folder: storing them, keeping one in service, checking it and updating it."""
