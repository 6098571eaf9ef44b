"""From an archive to a model, and the region in which it holds."""
