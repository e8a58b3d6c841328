"""What every other package builds on: options, typed objects, schedules, seeds and capture."""
