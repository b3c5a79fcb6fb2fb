format: 1
name: mysql-user-operator
version: 0.1.0
image: localhost/operon
main: ../../cmd/operon

deployment:
  spec:
    template:
      spec:
        containers:
          - name: operator
            args: [serve, mysql-user-operator]
            resources:
              requests: {memory: 128Mi}

bundle:
  icon: icon.svg
  displayName: MySQL users
  description: |
    Keeps accounts, grants and passwords on MySQL and MariaDB servers.

    The servers may run anywhere. It rotates passwords, repairs what is changed by hand, and touches no account that it
    does not own. Clients find their credentials in the Secret `NAME-credentials`.
  keywords: [mysql, mariadb, database, user, password]
  categories: [Database]
  provider: {name: Operon}
  maturity: alpha
