# One image for each program. From the repository's root:
#
#   docker build -f deploy/Dockerfile --target muster-registry -t muster-registry .

FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    deploy/build /out

FROM debian:trixie-slim AS base
# curl is there for compose health checks, which were written for the Spring servers' images.
# hadolint ignore=DL3008
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /var/lib/muster --no-create-home muster \
 && install -d -o muster -g muster /var/lib/muster
COPY --from=build /out/LICENSE /out/THIRD-PARTY-NOTICES /usr/share/doc/muster/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/muster
ENV MUSTER_DATA_DIR=/var/lib/muster

# `--listen` is a default argument and not a variable, which would outrank the port in a Spring file.

FROM base AS muster-registry
COPY --from=build /out/bin/muster-registry /usr/local/bin/
EXPOSE 8761
ENTRYPOINT ["muster-registry"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-config
COPY --from=build /out/bin/muster-config /usr/local/bin/
EXPOSE 8888
ENTRYPOINT ["muster-config"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-turbine
COPY --from=build /out/bin/muster-turbine /usr/local/bin/
EXPOSE 8989
ENTRYPOINT ["muster-turbine"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-dashboard
COPY --from=build /out/bin/muster-dashboard /usr/local/bin/
EXPOSE 7979
ENTRYPOINT ["muster-dashboard"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster-gateway
COPY --from=build /out/bin/muster-gateway /usr/local/bin/
EXPOSE 8080
ENTRYPOINT ["muster-gateway"]
CMD ["--listen", "0.0.0.0"]

FROM base AS muster
COPY --from=build /out/bin/muster /usr/local/bin/
EXPOSE 7979 8080 8761 8888 8989
ENTRYPOINT ["muster"]
CMD ["up", "--listen", "0.0.0.0"]
