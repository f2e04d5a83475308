"""Whether a game is sound: the conformance check and the hunt for cheats."""
