# An image with a file to copy up, and VOLUMEs that are empty, small and too large to copy.
ARG BASE
FROM $BASE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends busybox-static
WORKDIR /image
RUN mkdir bin etc tmp empty small large && chmod 1777 tmp empty && cp /bin/busybox bin/ && chroot . /bin/busybox --install -s /bin \
    && head -c 4M /dev/urandom >blob && chmod 666 blob \
    && echo first >small/file && ln small/file small/link && ln -s file small/symlink && mkdir -m 2750 small/private \
    && for number in $(seq 300); do echo $number >large/$number; done && mkdir large/directory \
    && chown -hR 1000:2000 small large && chmod 770 small large

FROM scratch
COPY --from=build /image /
ENV PATH=/bin
VOLUME ["/empty", "/small", "/large"]
