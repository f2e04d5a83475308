"""Players that are not trained."""
