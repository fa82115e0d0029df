import os

collect_ignore = [] if os.environ.get("TRACEFLEET_CORPUS") else ["test_corpus.py"]
