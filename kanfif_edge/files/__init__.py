"""Reading users' files and writing our own, the same way everywhere."""
