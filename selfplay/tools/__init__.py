"""The commands around training: each is one module."""
