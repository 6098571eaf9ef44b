"""The region of states and actions that an archive covers."""
