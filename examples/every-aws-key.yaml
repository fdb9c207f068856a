# Every key that only the AWS backend reads. docs/aws.md, elastic.md and storage.md explain them.
name: robotics
binary: dist/cluster

aws:
  region: eu-west-1
  zone: eu-west-1b
  vpc: vpc-0aa11bb22cc33dd44
  subnet: subnet-0aa11bb22cc33dd44
  ssh_allowed_cidrs: [198.51.100.0/24, 203.0.113.9, pl-0aa11bb2]
  identity_file: ~/.ssh/lab_key
  admin_keys:
    - keys/colleague.pub
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB a comment
  jump: me@gate.example.org
  tags: { grant: R-2041 }
  cloudwatch_logs: { retention: 90d }
  root_volume: 100GiB
  security_groups: [sg-0aa11bb22cc33dd44]
  prices: { gp3: 0.07 }
  controller:
    instance_type: m7i.large
    elastic_ip: true
    data_volume: 200GiB
    instance_profile: lab-front-end
  groups:
    mpi:
      instance_type: c6in.32xlarge
      count: 4
      efa: true
      placement_group: true
      hyperthreading: false
      public_ip: false
      features: [fast-network]
    gpu:
      instance_type: [g6.xlarge, g5.xlarge]
      min: 1
      max: 8
      spot: true
      idle_timeout: 5m
      retry_after: 15m
      orphan_timeout: 2h
      ami: ami-0aa11bb22cc33dd44
      iam_policies: ["arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"]
      partitions: [gpu, quick]
      subnets: [subnet-0aa11bb22cc33dd44, subnet-0ee55ff66aa77bb88]   # without `aws.subnet`: zones
      scratch: /local
      buckets: { robot-logs: read, robot-models/runs/: write }
    reserved:
      instance_type: p5.48xlarge
      max: 2
      capacity_reservation: cr-0aa11bb22cc33dd44
    door:
      instance_type: m7i.large
      count: 1
      roles: [login]

storage:
  /home: {}
  /scratch:
    ebs: { size: 2TiB, type: gp3, iops: 6000, throughput: 500 }
    server: mpi-1
  /corpus:
    ebs: { snapshot: snap-0aa11bb22cc33dd44 }
  /legacy:
    ebs: { id: vol-0aa11bb22cc33dd44 }
  /projects:
    efs: { infrequent_access_after: 90d }
  /archive:
    efs: { id: fs-0aa11bb22cc33dd44 }
  /fsx:
    lustre:
      size: 2400GiB
      type: persistent
      throughput: 250
      compression: true
      s3: [{ url: "s3://robot-models/runs", path: /runs, export: true, auto_import: false }]
  /old-fsx:
    lustre: { id: fs-0ee55ff66aa77bb88 }
budget: { monthly: 20000, warn_at: 90, at_limit: stop }
