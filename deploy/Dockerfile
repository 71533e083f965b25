# From the root of the checkout:
#   docker build -f deploy/Dockerfile -t rollway .
#   docker build -f deploy/Dockerfile -t rollway-tunnel --target tunnel .

FROM rust:1.95.0-bookworm AS source
WORKDIR /source
COPY . .

FROM source AS build-tunnel
RUN deploy/image-root "$(deploy/build-tunnel)" /image

FROM source AS build-gateway
RUN cargo build --release --locked --package rollway \
    && deploy/image-root target/release/rollway /image \
    && mkdir /data

FROM scratch AS tunnel
COPY --from=build-tunnel /image /
USER 65532:65532
ENTRYPOINT ["/rollway"]

FROM scratch AS gateway
COPY --from=build-gateway /image /
# Only /data is written to, so the root can be read-only.
COPY --from=build-gateway --chown=65532:65532 /data /data
ENV ROLLWAY_DATA=/data HOME=/data TMPDIR=/data
USER 65532:65532
EXPOSE 7420 7421
ENTRYPOINT ["/rollway"]
