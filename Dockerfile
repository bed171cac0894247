FROM python:3.11-slim AS build
WORKDIR /src
# The lock has the `images` and `otel` extras.
COPY requirements.lock ./
RUN python3 -m venv --without-pip /opt/loopbreak \
    && python3 -m pip --python /opt/loopbreak/bin/python install --no-cache-dir --requirement requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY detectors detectors
RUN python3 -m pip --python /opt/loopbreak/bin/python install --no-cache-dir --constraint requirements.lock '.[images,otel]'

FROM python:3.11-slim
# A test holds these to pyproject.toml.
LABEL org.opencontainers.image.title="loopbreak" \
      org.opencontainers.image.version="0.1.0" \
      org.opencontainers.image.description="A streaming reverse proxy that gets LLM agents out of loops" \
      org.opencontainers.image.licenses="MIT"
COPY --from=build /opt/loopbreak /opt/loopbreak
COPY deploy/healthcheck.py /opt/loopbreak/healthcheck.py
# Group 0 may write the store, since OpenShift runs a container as any user in that group.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/loopbreak --shell /usr/sbin/nologin loopbreak \
    && install --directory --owner 10001 --group 0 --mode 770 /var/lib/loopbreak
# The state folder puts the default store at /var/lib/loopbreak/store.db.
ENV PATH=/opt/loopbreak/bin:$PATH XDG_STATE_HOME=/var/lib LOOPBREAK_HOST=0.0.0.0
# With DEFAULT_ before it, a variable gives way to a settings file too.
ENV DEFAULT_LOOPBREAK_REQUEST_LOG=text
USER 10001:10001
WORKDIR /var/lib/loopbreak
VOLUME /var/lib/loopbreak
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["python3", "/opt/loopbreak/healthcheck.py"]
ENTRYPOINT ["loopbreak"]
CMD ["serve"]
