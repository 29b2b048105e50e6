# The server, and the nightly job too. docs/live.md says how to run it.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /source/
COPY hgrec_jax /source/hgrec_jax
RUN pip install --no-cache-dir "/source[serve]" && rm -r /source \
    && useradd --create-home --uid 1000 hgrec && install -d -o hgrec /data

USER hgrec
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --start-period=2m \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]

# On this address the server starts only if HGREC_TOKEN is set.
ENTRYPOINT ["hgrec"]
CMD ["serve", "model", "--host", "0.0.0.0", "--log", "live/events.csv"]
