# A cluster of three nodes on Kubernetes: kubectl apply -f config/kubernetes.yaml
#
# docs/containers.md makes the image and the three secrets that are named here. Set the image,
# ZooKeeper's address and the root below.

# Gives each pod the name minke-N.minke.NAMESPACE.svc, at which clients and other nodes reach it.
apiVersion: v1
kind: Service
metadata:
  name: minke
  labels: {app.kubernetes.io/name: minke}
spec:
  clusterIP: None
  # A node becomes ready only after the master has called it, so its name must resolve before that.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: minke}
  ports:
    - {name: minke, port: 7440, targetPort: minke}
    - {name: https, port: 7441, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: minke
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: minke}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: minke
spec:
  serviceName: minke
  replicas: 3
  # Nodes start in any order. An update still replaces one at a time.
  podManagementPolicy: Parallel
  # Time for the balancer to give regions back to a node before the next one stops.
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: minke}
  template:
    metadata:
      labels: {app.kubernetes.io/name: minke}
    spec:
      # On SIGTERM a node hands its regions to the others. Being killed loses no durable write.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 7440
        runAsGroup: 7440
        fsGroup: 7440
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: minke}
      containers:
        - name: minke
          image: minke:local
          args: [serve]
          ports:
            - {name: minke, containerPort: 7440}
            - {name: https, containerPort: 7441}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: MINKE_CLUSTER__ADVERTISE, value: "$(POD).minke.$(NAMESPACE).svc:7440"}
            - name: MINKE_CLUSTER__ZOOKEEPER
              value: zk-0.zk:2181,zk-1.zk:2181,zk-2.zk:2181/minke
            - {name: MINKE_CLUSTER__ROOT, value: "s3://whales/minke"}
            # A folder below the volume, since the node must own it.
            - {name: MINKE_DATA, value: /var/lib/minke/cache}
            - {name: MINKE_CLUSTER__FILE_CACHE, value: 16 GiB}
            - {name: MINKE_MEMORY, value: 2 GiB}
            - {name: MINKE_LOGGING__FORMAT, value: json}
            - {name: MINKE_TLS__CERTIFICATE, value: /etc/minke/tls/tls.crt}
            - {name: MINKE_TLS__KEY, value: /etc/minke/tls/tls.key}
            - {name: MINKE_TLS__AUTHORITY, value: /etc/minke/tls/ca.crt}
            - {name: MINKE_ACCESS__ROOT_TOKEN_FILE, value: /etc/minke/access/root.token}
            - {name: MINKE_ACCESS__NODE_SECRET_FILE, value: /etc/minke/access/node.secret}
            - {name: MINKE_ACCESS__METRICS_USERS, value: '["prometheus"]'}
            # These three are for minke shell and other commands that are run in the pod.
            - {name: TMPDIR, value: /var/lib/minke}
            - {name: MINKE_TLS_AUTHORITY, value: /etc/minke/tls/ca.crt}
            - {name: MINKE_TOKEN_FILE, value: /etc/minke/access/root.token}
          # Each key of this secret is an option of [cluster.storage].
          envFrom:
            - prefix: MINKE_CLUSTER__STORAGE__
              secretRef: {name: minke-storage}
          # The process takes up to 1.25 times MINKE_MEMORY. The rest is for the page cache.
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 3Gi}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          # A node heals by itself when ZooKeeper or the storage is back, so this waits 10 minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 60
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /var/lib/minke}
            # Mounted whole, since a file that is mounted by subPath is never renewed.
            - {name: tls, mountPath: /etc/minke/tls, readOnly: true}
            - {name: access, mountPath: /etc/minke/access, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: minke-tls}
        - name: access
          secret: {secretName: minke-access}
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
