# A cluster for sd.cluster("kubernetes", custom_cluster_spec=...), or for `kubectl apply`.
# Set the image, and the claim of a ReadWriteMany volume that the client also has at /data.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: sigemd
  labels: {app.kubernetes.io/part-of: sigemd}  # which networkpolicy.yaml protects
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: &image registry.example.org/sigemd-dask:latest
          args: [dask, scheduler]
          env:
            # Evictions count against the tasks that a worker held.
            - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "10"}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            limits: {cpu: "1", memory: 4Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: sigemd, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *pod-security
      containers:
        - name: worker
          image: *image
          # Keep the threads and the memory equal to the limits below.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "8", --memory-limit, 8GiB, --no-dashboard]
          resources:
            limits: {cpu: "8", memory: 8Gi}
          securityContext: *container-security
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: sigemd-data}
