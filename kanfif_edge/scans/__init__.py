"""Cuts storm-centred crops in kelvin out of satellite scans. It knows nothing of models or the daemon."""
