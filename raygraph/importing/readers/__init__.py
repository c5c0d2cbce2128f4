"""Reading a user's tables, however they were saved. What the columns mean is decided above."""
