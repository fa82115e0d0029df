"""The session lock, and the record of who holds a lock."""
