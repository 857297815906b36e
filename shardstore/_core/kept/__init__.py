"""What `keep_closed` and `keep_history` keep of each block, until the base has it."""
