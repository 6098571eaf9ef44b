"""The convex region of states and actions that an archive covers.

The principle: **no large window of the region may be empty of rows.** A window is a half-space, a box in a
view of up to three coordinates, or a range of an action's departure from the logging policy. It is large if
it holds more of the region's volume than the *resolution*, which is 1%, or up to 5% where the rows lie far
apart. Only whether a window holds a row counts, never how many, so further rows cannot open a gap.
"""
