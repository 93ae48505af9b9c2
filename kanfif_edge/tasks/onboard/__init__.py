"""A cyclone's wind from what a satellite has: its own infrared frames, and late bulletins."""
