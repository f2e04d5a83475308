"""One module for each command. `compose/` prepares their configs."""
