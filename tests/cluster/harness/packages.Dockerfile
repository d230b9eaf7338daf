# Debian, with the packages of a C compiler downloaded and not installed.
ARG BASE
FROM $BASE
RUN apt-get update \
    && apt-get install --yes --no-install-recommends --download-only gcc libc6-dev zlib1g-dev \
    && mkdir /packages && mv /var/cache/apt/archives/*.deb /packages && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin
