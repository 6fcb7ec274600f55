#!/bin/sh
# Write FOLDER/dask.yaml: Dask settings that hold a new certificate and demand it of every peer.
set -eu
folder=${1:?"usage: $0 FOLDER"}
settings=$folder/dask.yaml
if [ -e "$settings" ]; then
    echo "$settings exists, and a running cluster may depend on it. Remove it first." >&2
    exit 2
fi
umask 077
mkdir -p "$folder"
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$work/key"
openssl req -x509 -key "$work/key" -subj /CN=emsl-cluster -days 365 -out "$work/cert"

cat > "$work/settings" <<END
distributed:
  comm:
    default-scheme: tls
    require-encryption: true
    tls:
      ca-file: &cert |
$(sed 's/^/        /' "$work/cert")
      scheduler: &member
        cert: *cert
        key: |
$(sed 's/^/          /' "$work/key")
      worker: *member
      client: *member
  # TLS does not cover Dask's HTTP pages, which show logs and tasks: serve the health check only.
  scheduler:
    http: {routes: [distributed.http.health]}
  worker:
    http: {routes: [distributed.http.health]}
END
mv "$work/settings" "$settings"
echo "Wrote $settings. On every machine of the cluster, point DASK_CONFIG at a copy." >&2
