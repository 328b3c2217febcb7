# One image for each program. From the repository's root:
#
#   docker build -f deploy/Dockerfile --target muster-registry -t muster-registry .
#
# With `--build-context programs=FOLDER` nothing is compiled, and the programs come from an unpacked release.

ARG BASE=debian:trixie-slim

FROM rust:1.95-trixie AS build
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends jq \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    deploy/build /out

FROM scratch AS programs
COPY --from=build /out /

FROM $BASE AS base
# curl is there for compose health checks, which were written for the Spring servers' images.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /var/lib/muster --no-create-home muster \
 && install -d -o muster -g muster /var/lib/muster
COPY --from=programs /LICENSE /THIRD-PARTY-NOTICES /muster.cdx.json /usr/share/doc/muster/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/muster
ENV MUSTER_DATA_DIR=/var/lib/muster

# `--listen` is a default argument and not a variable, which would outrank the port in a Spring file.

FROM base AS muster-registry
COPY --from=programs /bin/muster-registry /usr/local/bin/
EXPOSE 8761
ENTRYPOINT ["muster-registry"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-config
COPY --from=programs /bin/muster-config /usr/local/bin/
EXPOSE 8888
ENTRYPOINT ["muster-config"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-turbine
COPY --from=programs /bin/muster-turbine /usr/local/bin/
EXPOSE 8989
ENTRYPOINT ["muster-turbine"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-dashboard
COPY --from=programs /bin/muster-dashboard /usr/local/bin/
EXPOSE 7979
ENTRYPOINT ["muster-dashboard"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-gateway
COPY --from=programs /bin/muster-gateway /usr/local/bin/
EXPOSE 8080
ENTRYPOINT ["muster-gateway"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster
COPY --from=programs /bin/muster /usr/local/bin/
EXPOSE 7979 8080 8761 8888 8989
ENTRYPOINT ["muster"]
CMD ["up", "--listen", "0.0.0.0"]
