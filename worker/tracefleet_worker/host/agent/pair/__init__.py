"""The agent's part in a job on two hosts: finding the second host, and talking to it."""
