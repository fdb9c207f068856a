# One machine runs the controller, and all three run jobs.
name: lab

ssh:
  user: ubuntu
  hosts:
    - host: head.local
      roles: [controller, compute]
    - host: gpu[1-2].local

storage:
  /shared: {}   # the controller exports this directory to the others
