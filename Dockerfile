# One image for the controller, the hosts and the parsers.
FROM python:3.13-slim

# g++ records PTO kernels. perf is left out: Docker forbids it by default, and hosts sample procfs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ zstd \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home bench

COPY pyproject.toml requirements.lock README.md /src/
COPY shared /src/shared
COPY controller /src/controller
COPY worker /src/worker
RUN pip install --no-cache-dir -c /src/requirements.lock /src && rm -rf /src

COPY examples /examples
COPY deploy/compose-host.toml /etc/tracefleet/compose-host.toml

ENV AWS_EC2_METADATA_DISABLED=true
WORKDIR /work
CMD ["tracefleet", "--help"]
