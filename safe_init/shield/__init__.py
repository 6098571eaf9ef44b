"""The action filter, and the wrappers that put it in front of a plant."""
