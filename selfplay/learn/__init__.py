"""Credit, losses, learners, the warm start and the engine that applies updates."""
