# Build from the repository's root:  docker build -f deploy/Dockerfile -t REGISTRY/bulkhead:TAG .
# BASE must have apt, Python 3.11+ and e2fsprogs 1.47+.
ARG BASE=docker.io/library/debian:bookworm-slim

FROM $BASE AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends e2fsprogs python3 xfsprogs \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt

# pip and setuptools stay in an environment of their own, out of the final image.
FROM system AS dependencies
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends python3-venv
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY deploy/requirements.txt /source/
RUN python3 -m venv /opt/build \
    && /opt/build/bin/pip install setuptools==84.2.1 \
    && python3 -m venv --without-pip /opt/bulkhead \
    && /opt/build/bin/pip --python /opt/bulkhead/bin/python install --no-deps --only-binary :all: \
        --requirement /source/requirements.txt

FROM dependencies AS build
COPY pyproject.toml README.md LICENSE* /source/
COPY driver /source/driver
# `pip check` fails the build if the pins do not satisfy pyproject.toml. The kubectl plugin's libraries stay out.
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --wheel-dir /wheels /source \
    && /opt/build/bin/pip --python /opt/bulkhead/bin/python install --no-deps /wheels/*.whl \
    && rm /opt/bulkhead/bin/kubectl-bulkhead \
    && ! /opt/build/bin/pip --python /opt/bulkhead/bin/python check 2>&1 | grep -Ev 'requires (prettytable|tqdm), which'

FROM system
COPY --from=build /opt/bulkhead /opt/bulkhead
ENV PATH=/opt/bulkhead/bin:/usr/sbin:/usr/bin:/sbin:/bin PYTHONUNBUFFERED=1
# By default malloc gives threads up to eight heaps a core, and each keeps what a burst of calls once needed.
ENV MALLOC_ARENA_MAX=1
ENTRYPOINT ["bulkhead"]
CMD ["serve"]
