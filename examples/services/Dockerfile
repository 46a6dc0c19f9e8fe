# Built from the repository's root, by `docker compose --profile example up`. The first stage has the C compiler.
FROM python:3.12-bookworm AS build
WORKDIR /src
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE requirements-dev.txt examples/services/requirements.txt ./
COPY _otelprof_autostart.py ./
COPY otelprof otelprof
RUN python -m venv /venv && /venv/bin/pip install --constraint requirements-dev.txt --requirement requirements.txt .

FROM python:3.12-slim-bookworm
COPY --from=build /venv /venv
ENV PATH=/venv/bin:$PATH
WORKDIR /app
COPY examples/services/*.py ./
USER nobody
