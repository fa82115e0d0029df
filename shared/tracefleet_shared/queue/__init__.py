"""The ledger, which is the one record of job state, and the messages that wake workers."""
