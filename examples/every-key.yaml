# Every key but those of every-aws-key.yaml. docs/config.md explains them.
name: robotics
backend: ssh

ssh:
  user: admin
  port: 22
  identity_file: ~/.ssh/lab_key
  jump: me@gate.example.org:2222
  known_hosts: ~/.ssh/known_hosts
  host_key_checking: strict
  gpu_driver: hold
  scratch: /nvme
  hosts:
    - host: head.example.org
      roles: [controller, login]
    - host: node[01-03].example.org
      partitions: [long]
    - host: visitor.example.org
      user: root
      port: 2200
      identity_file: keys/visitor
      jump: none
      partitions: [long]
    - host: 203.0.113.40
      name: desk1
      address: 10.1.0.40
      partitions: [long, quick]
      features: [desktop, nvme]
      reserved_memory: 12GiB
      reserved_cores: 4
      gpus: { exclude: [0, GPU-5b1c2f0e-0000-0000-0000-000000000000, "0000:41:00.0"], type: { 1: big32 } }

partitions:
  long: { default: true, max_time: 7d }
  quick: { max_time: 45m, settings: { PriorityTier: 5 } }

slurm:
  isolation: cgroup
  settings:
    MaxJobCount: 50000
    SchedulerParameters: [bf_continue, bf_window=10080]

ids: { slurm: 64030, munge: 770 }

storage:
  /shared: { mode: "2775", owner: "root:users", root_squash: false, quota: 500GiB }
  /scratch: { disk: S6B0NL0T512345, server: node01 }
  /datasets: { nfs: "nas.example.org:/export/datasets" }

packages: [git, python3-venv]

users:
  home: /shared/people
  compute_login: with-job
  gpus_outside_jobs: true
  quota: 100GiB
  login_limits: { memory: 8GiB, cpus: 4 }   # or `false`
  directory:                        # or `files`, or `ldap`
    uri: ldaps://ldap.example.org
    base: dc=example,dc=org
    bind_dn: cn=cluster,dc=example,dc=org
    bind_password: { file: ~/.secrets/ldap }
    ca: https://pki.example.org/root.pem
    schema: rfc2307bis
    access_filter: (memberOf=cn=robotics,dc=example,dc=org)
  accounts:                         # without a directory of your own, also `uid` and `home`
    ada: { sudo: true, ssh_keys: [keys/ada.pub], groups: [docker] }
    ben: { locked: true }

accounting:
  database:
    name: history
    host: db.example.org
    port: 3307
    user: slurm
    password: { env: SLURM_DB_PASSWORD }
    tls: true
    ca: certificates/db.pem

limits: { gpus_per_user: 4, fairshare: true, jobs_per_user: 5000 }

health: true

backups:
  every: 6h
  keep: 28
  to: node01
  encrypt_to: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]

snapshots:
  paths: [/srv/papers]
  to: node01
  every: 12h
  keep: 1year
  max_file: 2GiB

files:
  /etc/slurm/epilog.sh: { source: files/epilog.sh, mode: "0755", roles: [compute] }

hooks:
  on_node_start: [s3://example-site/first.sh]
  on_node_configured:
    - script: hooks/mount-s3.sh
      args: [example-datasets, /mnt/datasets, --allow-other, --read-only]
      roles: [compute]
      partitions: [long]
      run: every_boot
      timeout: 5m
