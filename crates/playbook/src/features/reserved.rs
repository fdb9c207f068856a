//! The paths that a site's `files` may not use.

use cluster_core::model::names::HostPath;

/// Whether a site's file there would fight with ours, or lock the admin out.
pub fn is_reserved(path: &HostPath) -> bool {
    let places = "/proc /sys /dev /run /etc/munge /var/lib/slurm /etc/hosts /etc/fstab /etc/passwd \
        /etc/shadow /etc/group /etc/gshadow /etc/pam.d/sshd /etc/sssd/sssd.conf /etc/slurm/slurm.conf \
        /etc/slurm/slurmdbd.conf /etc/slurm/cgroup.conf /etc/slurm/gres.conf /etc/logrotate.d/slurmd \
        /etc/logrotate.d/slurmctld /etc/logrotate.d/slurmdbd /etc/systemd/system/slapd.service \
        /var/lib/cluster /var/lib/cluster-data /var/lib/cluster-hooks /var/cache/cluster-written /etc/ssh/cluster-keys \
        /etc/ssh/sshd_config.d/10-cluster.conf /etc/apt/apt.conf.d/90cluster-proxy \
        /etc/cluster-proxy.conf /etc/exports.d/cluster.exports /etc/sudoers.d/cluster \
        /etc/tmpfiles.d/cluster.conf /etc/tmpfiles.d/cluster-mail.conf /var/spool/cluster-mail /etc/needrestart/conf.d/cluster.conf /etc/systemd/logind.conf.d/00-cluster.conf \
        /usr/local/lib/cluster /usr/local/sbin/cluster-mail /usr/local/sbin/cluster-health /usr/local/sbin/cluster-held-updates /etc/apt/apt.conf.d/51cluster-hold \
        /etc/apt/sources.list.d/cluster-nvidia.sources /usr/local/sbin/cluster-history /usr/local/sbin/cluster-mend-history /usr/local/sbin/cluster-passwd /usr/local/sbin/cluster-backup /var/lib/cluster-backups \
        /etc/cluster-link /usr/local/sbin/cluster-link /usr/local/sbin/cluster-steward /etc/sudoers.d/cluster-steward /etc/logrotate.d/cluster-steward";
    let name = path.as_str().rsplit('/').next().unwrap_or_default();
    let has_our_name = name == "cluster.conf" || name.starts_with("cluster-");
    let our_directories = ["/etc/slurm", "/etc/systemd/system", "/etc/ldap"];
    places.split(' ').any(|place| path.is_in(place))
        || (has_our_name && our_directories.iter().any(|place| path.is_in(place)))
}
