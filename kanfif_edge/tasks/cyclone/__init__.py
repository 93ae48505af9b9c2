"""A tropical cyclone's wind and radius of maximum wind (RMW), from its track and infrared imagery."""
