"""Makes a run's profile from its traces and its sealed symbols."""
