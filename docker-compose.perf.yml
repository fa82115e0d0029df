# Lets the hosts use perf, in place of procfs:
#   docker compose -f docker-compose.yml -f docker-compose.perf.yml up --build --wait
# PERFMON would be narrower than SYS_ADMIN, but Debian's Engine 20.10 does not know it.
# The worker gets these rights and jobs do not, but root in such a container can leave it.
x-perf: &perf
  cap_add: [SYS_ADMIN, SYS_PTRACE, IPC_LOCK]

services:
  host-1: *perf
  host-2: *perf
