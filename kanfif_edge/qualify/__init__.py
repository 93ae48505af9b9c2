"""`qualify`: builds, checks and times a bundle on a board, chooses its form, and reports."""
