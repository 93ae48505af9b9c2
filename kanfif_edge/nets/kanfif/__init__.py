"""KAN-FIF, with the authors' keys."""
