"""Raw columns as features. An encoder is fitted once, stored as data, and applied to any table."""
