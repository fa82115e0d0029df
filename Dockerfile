# One image for the controller, the hosts and the parsers.
ARG PYTHON_IMAGE=python:3.13-slim
# The same image with a site's mirrors, proxies or certificates added. Only packages leave its stage.
ARG FETCH_IMAGE=$PYTHON_IMAGE

FROM $FETCH_IMAGE AS fetch
# g++ records PTO kernels, iperf3 and Redis serve examples, and socat is the gateway to S3.
# perf needs docker-compose.perf.yml.
RUN mkdir -p /debs/partial \
    && apt-get update \
    && apt-get install -y --download-only --no-install-recommends -o Dir::Cache::archives=/debs \
        g++ iperf3 linux-perf redis-server socat zstd
COPY . /src
RUN pip wheel --no-cache-dir --wheel-dir /packages -c /src/requirements.lock /src \
    && mv /debs/*.deb /src/examples /src/deploy /packages

# Few steps, and the large one last: some storage drivers walk the whole image at each.
FROM $PYTHON_IMAGE
ENV PATH=/opt/as-owner:$PATH AWS_EC2_METADATA_DISABLED=true
WORKDIR /work
CMD ["tracefleet", "--help"]
COPY --from=fetch /packages /packages
# Jobs cannot write bytecode, so it is made here, but not for the libraries' own tests.
RUN DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /packages/*.deb \
    && pip install --no-cache-dir --no-compile --no-index --no-deps /packages/*.whl \
    && python -m compileall -q -j 0 -x '/(tests?|pip)/' /usr/local/lib/python3.?? \
    && useradd --create-home bench \
    && mv /packages/examples /examples \
    && chmod -R a+rX /examples \
    && install -D -m 644 -t /etc/tracefleet /packages/deploy/compose-host.toml \
    && for name in tracefleet pto-sync pattern-trace; do \
        install -D /packages/deploy/as-owner.sh /opt/as-owner/$name; \
    done \
    && rm -r /packages
