"""The typed settings of every command, and which of them are operational. Imports no torch."""
