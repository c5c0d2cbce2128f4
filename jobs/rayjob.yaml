# The whole job on Kubernetes with KubeRay:  kubectl apply -f jobs/rayjob.yaml
# Build the image from rayproject/ray:2.61.0-py311, with this checkout installed and at /raygraph.
# The pods' service account needs access to the bucket.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raygraph
spec:
  entrypoint: >-
    sh /raygraph/jobs/tables_to_predictions.sh
    s3://BUCKET/nodes s3://BUCKET/edges s3://BUCKET/job --workers 2 --device gpu
  backoffLimit: 2 # Each try resumes the one before.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/raygraph:0.2.0
              resources:
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: REGISTRY/raygraph:0.2.0
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
