
# `sbatch -p cloud` runs a job on AWS. The lab's hosts connect to AWS, so no port is opened in the lab.
backend: hybrid
aws:
  region: us-east-1
  ssh_allowed_cidrs: [203.0.113.7/32]   # your address: curl https://checkip.amazonaws.com
  groups:
    cloud: { instance_type: [g6.xlarge, g5.xlarge], max: 2 }
budget: { monthly: 200 }                # US dollars; about 22 pay for the gateway between the lab and AWS
