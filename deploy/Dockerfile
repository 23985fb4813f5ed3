# From the repository's root: docker build -f deploy/Dockerfile -t fractal-librarian .
FROM python:3.13-slim AS build
WORKDIR /src
COPY requirements.lock ./
RUN python -m venv /opt/librarian \
    && /opt/librarian/bin/pip install --no-cache-dir --no-deps --requirement requirements.lock
COPY pyproject.toml README.md LICENSE ./
COPY fractal_librarian fractal_librarian
RUN /opt/librarian/bin/pip install --no-cache-dir --no-deps .

# Containers cannot create namespaces by default, so this image uses Landlock, not bubblewrap.
FROM python:3.13-slim
RUN useradd --uid 1000 --home-dir /state --no-create-home librarian \
    && install -d -o librarian -g librarian -m 700 /state
COPY --from=build /opt/librarian /opt/librarian
ENV PATH=/opt/librarian/bin:$PATH \
    HOME=/state \
    LIBRARIAN_HOME=/state \
    LIBRARIAN_SERVER_HOST=0.0.0.0 \
    LIBRARIAN_LOG_FORMAT=json
USER 1000:1000
VOLUME /state
EXPOSE 8420
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8420); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["librarian"]
CMD ["serve"]
