"""Pages and plots, for the dashboard and for files alike."""
