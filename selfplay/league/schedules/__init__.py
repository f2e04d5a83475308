"""One module for each schedule."""
