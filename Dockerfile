# docs/installing.md explains how to build and run this image, and tests/image/run does both.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin runbus

# `--build-context program=DIRECTORY` puts an unpacked release in this stage's place, and then
# nothing is compiled.
FROM scratch AS program
COPY --from=build /source/target/release/runbus /source/LICENSE /

FROM debian:bookworm-slim
# Certificates are for upstream agents and JWKS over HTTPS. tini reaps what stdio agents leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home runbus \
    && install --directory --owner runbus --group runbus --mode 700 /data
COPY --from=program /runbus /usr/local/bin/runbus
COPY --from=program /LICENSE /usr/share/doc/runbus/LICENSE

USER 10001:10001
ENV RUNBUS_LISTEN=0.0.0.0:8401 RUNBUS_DATA_DIR=/data RUNBUS_LOG_JSON=true
VOLUME /data
EXPOSE 8401
HEALTHCHECK CMD runbus health --url "http://127.0.0.1:${RUNBUS_LISTEN##*:}"
ENTRYPOINT ["tini", "--", "runbus"]
CMD ["serve"]
