"""The kinds of trainable policy: an adapter, a small network and a table."""
