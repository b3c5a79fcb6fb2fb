format: 1
name: etcd-operator
version: 0.1.0
image: localhost/operon
main: ../../cmd/operon

deployment:
  spec:
    template:
      spec:
        containers:
          - name: operator
            args: [serve, etcd-operator]
            env:
              - {name: RELATED_IMAGE_OPERON, value: "localhost/operon:v0.1.0"}
            resources:
              requests: {memory: 128Mi}
            volumeMounts:
              - {name: scratch, mountPath: /tmp}
        volumes:
          # A restore unpacks its snapshot here.
          - {name: scratch, emptyDir: {}}

bundle:
  icon: icon.svg
  displayName: etcd
  description: |
    Runs etcd clusters: resizes, repairs, upgrades, backs up and restores them.

    It grows and shrinks them through learners, restarts a member on its data, and replaces one whose data is gone.
    Backups go to a claim or to S3, on a schedule or on demand.
    Clients find the endpoints and their mutual TLS credentials in the Secret `NAME-client`.
  keywords: [etcd, key-value, database, raft]
  categories: [Database]
  provider: {name: Operon}
  maturity: alpha
