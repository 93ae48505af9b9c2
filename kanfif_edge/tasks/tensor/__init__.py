"""Users' own models: arrays in, arrays out, with no scaling."""
