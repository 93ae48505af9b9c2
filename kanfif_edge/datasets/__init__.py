"""Makes, splits and checks the folders that models are trained and scored on."""
