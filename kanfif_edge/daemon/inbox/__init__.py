"""The inbox: files in, results committed to the journal, and the room that both take."""
