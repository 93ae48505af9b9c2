"""`inspect`: what a graph costs, and where each chip would run its nodes."""
