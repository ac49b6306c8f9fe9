# A scheduler runs any code that it is sent. Apply this first, in the namespace of the clusters.
# It has no effect unless the network plugin enforces policies, as Calico and Cilium do.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sigemd
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: sigemd}
  policyTypes: [Ingress]
  ingress:
    # Pods of this namespace with the same label. Give it to a notebook's pod that is to be a client.
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: sigemd}
    # The operator asks the scheduler which workers to retire.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - port: 8786
        - port: 8787
