"""Tools that the game runs for a role: functions, and the methods of an environment as TRL defines one."""
