FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path crates/hushcast-cli --root /usr/local

# It has a shell, which `listen --exec` needs.
FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/hushcast /usr/local/bin/
RUN groupadd --gid 10001 hushcast \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/hushcast hushcast \
    && install -d -o hushcast -g hushcast -m 700 /var/lib/hushcast
USER 10001:10001
ENV HUSHCAST_HOME=/var/lib/hushcast
VOLUME /var/lib/hushcast
EXPOSE 60000
ENTRYPOINT ["hushcast"]
CMD ["up"]
