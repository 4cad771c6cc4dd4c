# Serves the project that is mounted at /project. docs/guides/deploy.md has the commands.
FROM python:3.12-slim AS build
# A local model needs EXTRAS=train, and a compiler for its fast path on a CPU.
ARG EXTRAS=""
RUN if [ -n "$EXTRAS" ]; then apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev; fi
COPY pyproject.toml constraints.txt README.md LICENSE hatch_build.py /source/
COPY src /source/src
RUN python -m venv /opt/coadapt \
    && /opt/coadapt/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS:+[$EXTRAS]}"

FROM python:3.12-slim
COPY --from=build /opt/coadapt /opt/coadapt
RUN install -d -m 1777 /state
# The operator's key and downloaded models go under /state. Mount a volume there to keep them.
ENV PATH=/opt/coadapt/bin:$PATH HOME=/state XDG_STATE_HOME=/state
USER 1000
WORKDIR /project
EXPOSE 8000
HEALTHCHECK --start-period=5m CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["coadapt", "serve", "--host", "0.0.0.0", "--port", "8000"]
