"""Private helpers that know nothing of control: checks of arguments, and files."""
