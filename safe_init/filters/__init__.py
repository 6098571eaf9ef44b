"""One step, on plain arrays: which actions are safe, which is nearest, whether the step fits the model."""
