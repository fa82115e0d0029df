"""What runs beside a lab: the reconciler, its metrics, and the checks of `doctor`."""
