"""One run, from the session to the seal. It knows nothing of Celery, Redis or S3."""
