"""Puts the host back when the engine dies: the guardian, the journal and the quarantine."""
