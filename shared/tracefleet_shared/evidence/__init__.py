"""What a run leaves behind. Nothing here knows of Redis, S3 or Celery."""
