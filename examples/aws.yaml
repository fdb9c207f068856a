# On EC2: a controller at a fixed address, one node for jobs, EFS, and a 1 TiB volume over NFS.
name: work

aws:
  region: ap-northeast-1
  ssh_allowed_cidrs: [203.0.113.0/24]   # replace this with your own network
  controller: { instance_type: m7i-flex.large, elastic_ip: true }
  groups:
    job: { instance_type: c7i-flex.large, count: 1 }

storage:
  /efs:
    efs: { infrequent_access_after: 30d }
  /mnt/shared:
    ebs: { size: 1TiB }

packages: [emacs-nox, docker.io, make]
