"""The contracts between what is asked, a `Task`, and what learns it, a `Learner`."""
