"""Every number in a refusal, held against the archive by plain NumPy."""

import re


def rows_in_gap(claim, columns):
    """The mask of the rows that "... have A from a to b with (+1 A -2 B) from c to d" speaks of."""
    inside = True
    for label, low, high in re.findall(r"(?:have|with) (\(.*?\)|\S+) from (\S+) to ([-+.\de]*\d)", claim):
        terms = re.findall(r"([-+][.\de+-]+) (\w+)", label) or [(1, label)]
        value = sum(float(weight) * columns[name] for weight, name in terms)
        inside &= (float(low) <= value) & (value <= float(high))
    return inside
