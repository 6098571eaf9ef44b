"""Running an environment to gather an archive."""
