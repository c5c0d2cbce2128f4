"""Pure planning for long recordings: which windows there are, and which sequence each is in."""
