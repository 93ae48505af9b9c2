"""All that the daemon knows about KAN-FIF's cyclones. The rest finds these parts through families.py."""
