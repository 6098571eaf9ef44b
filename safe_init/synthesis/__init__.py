"""From a model to a checked certificate."""
