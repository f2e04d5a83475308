"""Each command is one module here, beside Hydra's composition and the jobs of a sweep."""
