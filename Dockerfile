FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE requirements-dev.txt ./
COPY src src
RUN python -m venv /opt/pve-steward \
    && /opt/pve-steward/bin/pip install --no-cache-dir --constraint requirements-dev.txt '.[ssh]'

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home steward \
    && install --directory --owner steward --mode 700 /var/lib/pve-steward
COPY --from=build /opt/pve-steward /opt/pve-steward
ENV PATH=/opt/pve-steward/bin:$PATH \
    XDG_CONFIG_HOME=/etc \
    PVE_STEWARD_STATE_DIR=/var/lib/pve-steward
USER 10001
VOLUME /var/lib/pve-steward
EXPOSE 8765
ENTRYPOINT ["pve-steward"]
