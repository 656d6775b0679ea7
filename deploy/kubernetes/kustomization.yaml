# Stepwell's own processes. Temporal, PostgreSQL and an ingress are yours. See docs/reference/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [migrate.yaml, worker.yaml, console.yaml]

images:
  - name: stepwell
    newName: registry.example.com/stepwell
    newTag: "0.2.0"

# A generated map's name changes with its content, so a new setting replaces the pods.
configMapGenerator:
  - name: stepwell
    literals:
      - TEMPORAL_ADDRESS=temporal-frontend.temporal:7233
      - TEMPORAL_NAMESPACE=default
      - STEPWELL_TASK_QUEUE=stepwell
  - name: stepwell-worker
    literals:
      - STEPWELL_MODEL=gpt-6
  - name: stepwell-console
    literals:
      - STEPWELL_CONSOLE_URL=https://stepwell.example.com
      - STEPWELL_CONSOLE_JWKS_URL=https://login.example.com/jwks.json
      - STEPWELL_CONSOLE_JWT_ISSUER=https://login.example.com
      - STEPWELL_CONSOLE_JWT_AUDIENCE=stepwell
