"""What the engine reads of this machine: procfs, disks, users and perf."""
