name: emsl

x-keys: &keys
  AWS_ACCESS_KEY_ID: emsl
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?set it in .env, as the README shows}

x-emsl: &emsl
  image: emsl
  pull_policy: never
  init: true
  secrets: [dask.yaml]
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://store:8333
    AWS_EC2_METADATA_DISABLED: "true"
    DASK_CONFIG: /run/secrets/dask.yaml
    DASK_SCHEDULER_ADDRESS: tls://scheduler:8786

services:
  scheduler:
    <<: *emsl
    command: dask scheduler --protocol tls --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    ports: ["127.0.0.1:8786:8786"]
    restart: unless-stopped

  worker:
    <<: *emsl
    command: dask worker tls://scheduler:8786 --nthreads 2 --memory-limit 4GB --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler, store]
    deploy: {replicas: 2}
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    # The master, volume and filer servers ask for no key, so they stay on the container's loopback.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *keys
    volumes: ["objects:/data"]
    ports: ["127.0.0.1:8333:8333"]
    restart: unless-stopped

  client:
    <<: *emsl
    profiles: [client]
    depends_on: [worker]
    volumes: ["./data:/data:ro"]

secrets:
  dask.yaml: {file: secrets/dask.yaml}

volumes:
  objects:
