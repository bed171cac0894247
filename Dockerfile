FROM python:3.11-slim AS build
WORKDIR /src
COPY requirements.lock ./
RUN python3 -m venv --without-pip /opt/loopbreak \
    && python3 -m pip --python /opt/loopbreak/bin/python install --no-cache-dir --requirement requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY app app
COPY detectors detectors
RUN python3 -m pip --python /opt/loopbreak/bin/python install --no-cache-dir --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/loopbreak /opt/loopbreak
COPY deploy/healthcheck.py /opt/loopbreak/healthcheck.py
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/loopbreak --shell /usr/sbin/nologin loopbreak \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/loopbreak
# The state folder puts the default store at /var/lib/loopbreak/store.db.
ENV PATH=/opt/loopbreak/bin:$PATH XDG_STATE_HOME=/var/lib LOOPBREAK_HOST=0.0.0.0
# This makes request_log default to "text". A flag, a variable or a settings file can still set it.
ENV IN_LOOPBREAK_IMAGE=1
USER 10001:10001
WORKDIR /var/lib/loopbreak
VOLUME /var/lib/loopbreak
EXPOSE 8787
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["python3", "/opt/loopbreak/healthcheck.py"]
ENTRYPOINT ["loopbreak"]
CMD ["serve"]
