# An image that runs `minke serve`. docs/containers.md explains it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin minke

FROM debian:bookworm-slim
RUN useradd --uid 7440 --user-group --home-dir /var/lib/minke --create-home minke
# The authorities that S3's certificates are checked against.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/minke /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 7440:7440
WORKDIR /var/lib/minke
VOLUME /var/lib/minke
# A server refuses these addresses until it has TLS and access control, or MINKE_INSECURE=true.
ENV MINKE_LISTEN=0.0.0.0:7440 \
    MINKE_HTTP=0.0.0.0:7441
EXPOSE 7440 7441
ENTRYPOINT ["minke"]
CMD ["serve"]
