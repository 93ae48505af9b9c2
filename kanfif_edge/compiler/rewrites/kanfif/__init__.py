"""The rewrites that are particular to KAN-FIF."""
