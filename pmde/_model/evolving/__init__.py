"""Fields that evolve in time, by implicit steps."""
