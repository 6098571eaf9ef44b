"""One step: which actions are safe, which is nearest, and whether a step fits the model."""
