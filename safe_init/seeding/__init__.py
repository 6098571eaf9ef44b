"""Starting an agent at the certified policy: the parts that need no torch."""
