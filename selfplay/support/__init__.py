"""What every folder needs and no game is about: errors, secrets, the terminal, threads and optional libraries."""
