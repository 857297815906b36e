"""What users declare: clocks, stores and windows. Plain, picklable values that are never compiled."""
