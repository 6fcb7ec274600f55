# The operator's default pods call `dask-scheduler` and `dask-worker`, which Dask no longer has.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: emsl
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &not-root
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: tls
          secret: {secretName: emsl-tls, defaultMode: 0440}
      containers:
        - name: scheduler
          image: &image registry.example.com/emsl:latest
          # The operator and the probe need the HTTP port. It serves /health and nothing else.
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, ":8787"]
          env: &env
            - {name: DASK_CONFIG, value: /etc/emsl/dask.yaml}
            # The operator would set a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://emsl-scheduler:8786"}
          envFrom: &storage
            - secretRef: {name: emsl-storage, optional: true}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/emsl, readOnly: true}
          securityContext: &no-privileges
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: emsl, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 3
    spec:
      automountServiceAccountToken: false
      securityContext: *not-root
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          args: [dask, worker, "tls://emsl-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 6GiB, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: *env
          envFrom: *storage
          volumeMounts: *mounts
          securityContext: *no-privileges
          # The room above Dask's limit is for the process that drives a submitted job.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
