"""One module for each algorithm. They are validated before torch is loaded, so they do not import it."""
