"""Who trains when, against whom and at which level: schedules, opponent pool, ratings, curriculum. No torch."""
