"""Turns a command line, and the stored run that it names, into a command's config."""
