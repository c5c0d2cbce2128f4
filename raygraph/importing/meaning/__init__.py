"""What a column means: a time, a label, a null, one type of node or two.

Meaning comes from the user or from the values, and from a name only if it is exactly a usual one.
Where two readings give different results and nothing settles it, these modules stop and name the
flag or the key that does.
"""
