"""What users declare: clocks, stores, windows and the values that a store may hold."""
