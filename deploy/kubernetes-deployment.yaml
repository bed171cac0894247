# An agent that keeps running, with loopbreak as its sidecar (Kubernetes 1.29 or later).
# Make the secret as kubernetes.yaml says, name your agent's image below, and then:
#
#   kubectl apply -f deploy/kubernetes-deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  # Each pod has a store of its own. Set LOOPBREAK_STORE to a Redis if conversations move between pods.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: agent }
  template:
    metadata:
      labels: { app.kubernetes.io/name: agent }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # Longer than timeouts.shutdown.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - name: loopbreak
          image: loopbreak:0.1.0 # Built from the Dockerfile, in a registry of yours.
          restartPolicy: Always # A sidecar: it starts before the agent and stops after it.
          env:
            - { name: LOOPBREAK_UPSTREAM, value: "https://api.openai.com/v1" }
            - { name: LOOPBREAK_UPSTREAM_API_KEY_FILE, value: /run/secrets/loopbreak/upstream-api-key }
            - { name: LOOPBREAK_CLIENT_TOKENS_FILE, value: /run/secrets/loopbreak/client-token }
            - { name: LOOPBREAK_ADMIN_TOKEN_FILE, value: /run/secrets/loopbreak/admin-token }
          ports:
            - { name: loopbreak, containerPort: 8787 }
          startupProbe:
            httpGet: { path: /loopbreak/ready, port: 8787 }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /loopbreak/ready, port: 8787 }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /health, port: 8787 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: store, mountPath: /var/lib/loopbreak }
            - { name: secrets, mountPath: /run/secrets/loopbreak, readOnly: true }
      containers:
        - name: agent
          image: your-agent:1.0 # It must keep running. One that ends with its task belongs in the Job.
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/v1" }
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: loopbreak, key: client-token }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: store
          emptyDir: {}
        - name: secrets
          secret: { secretName: loopbreak, defaultMode: 0440 }
