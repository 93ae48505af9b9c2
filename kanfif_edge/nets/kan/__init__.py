"""KAN layers in the forms that the compiler lowers."""
