"""Finding tags, writing a first config, and proving it against the plant."""
