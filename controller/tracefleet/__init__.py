"""The operator's side of a lab."""
