# Build from the repository's root: docker build -f deploy/docker/Dockerfile -t emsl .
FROM python:3.11-slim

ARG EXTRAS=s3
COPY pyproject.toml constraints.txt README.md /src/
COPY emsl_dist /src/emsl_dist
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" && rm -r /src

RUN useradd --create-home --uid 1000 emsl
USER 1000
WORKDIR /home/emsl

# Compile now, or every new worker would spend minutes on it.
ENV NUMBA_CACHE_DIR=/home/emsl/.cache/numba
COPY deploy/docker/warm_cache.py .
RUN python warm_cache.py

CMD ["emsl", "--help"]
