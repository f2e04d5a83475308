"""Turns a row into the prompt or chat that a model is shown."""
