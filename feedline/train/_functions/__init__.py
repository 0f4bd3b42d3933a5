"""The function API: a user's own training function, run on the worker group."""
