"""Plans, submits, follows and retries batches: all that needs Redis."""
