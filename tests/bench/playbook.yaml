# What baseline.sh does, in Ansible.
- hosts: all
  become: true
  gather_facts: false
  tasks:
    - name: Install the packages, and start nothing
      # The apt module would need python3-apt, and takes longer to find nothing to do.
      ansible.builtin.shell:
        creates: /usr/sbin/slurmd
        cmd: |
          set -e
          printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends munge slurm-wlm logrotate
          rm /usr/sbin/policy-rc.d
    - name: Name the nodes
      ansible.builtin.blockinfile:
        path: /etc/hosts
        block: "{{ lookup('file', 'slurm/hosts') }}"
    - name: Copy the key
      ansible.builtin.copy:
        src: slurm/munge.key
        dest: /etc/munge/munge.key
        owner: munge
        mode: "0400"
      register: key
    - name: Copy the config
      ansible.builtin.copy:
        src: "slurm/{{ item }}"
        dest: /etc/slurm/
        mode: "0644"
      loop: [slurm.conf, cgroup.conf]
      register: config
    - name: Run the daemons
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: "{{ 'restarted' if key.changed or config.changed else 'started' }}"
      loop: "{{ ['munge'] + (['slurmctld'] if inventory_hostname == 'n1' else []) + ['slurmd'] }}"
