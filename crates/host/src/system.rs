//! What Debian and Ubuntu call their packages and units.

use std::fmt;

use cluster_core::model::names::{PackageName, Unit, built_in};

/// The packages that together give one thing.
#[derive(Clone, Copy)]
pub struct Package(&'static [&'static str]);

/// A unit that is known when compiling. Only a service has no suffix.
#[derive(Clone, Copy)]
pub struct UnitName(pub &'static str);

pub mod packages {
    use super::Package;

    pub const AGE: Package = Package(&["age"]);
    pub const AUTHORITIES: Package = Package(&["ca-certificates"]);
    pub const CURL: Package = Package(&["curl"]);
    pub const DOCKER: Package = Package(&["docker.io"]);
    pub const EXT4: Package = Package(&["e2fsprogs"]);
    pub const IPTABLES: Package = Package(&["iptables"]);
    pub const LDAP_CLIENT: Package = Package(&["ldap-utils"]);
    pub const LDAP_SERVER: Package = Package(&["slapd"]);
    pub const LOGROTATE: Package = Package(&["logrotate"]);
    pub const MARIADB_CLIENT: Package = Package(&["mariadb-client-core"]);
    pub const MARIADB_SERVER: Package = Package(&["mariadb-server-core"]);
    pub const MSMTP: Package = Package(&["msmtp"]);
    pub const NFS_CLIENT: Package = Package(&["nfs-common"]);
    pub const NFS_SERVER: Package = Package(&["nfs-kernel-server"]);
    pub const NFTABLES: Package = Package(&["nftables"]);
    pub const PAM_SLURM_ADOPT: Package = Package(&["libpam-slurm-adopt"]);
    pub const PAM_SYSTEMD: Package = Package(&["libpam-systemd"]);
    pub const PMIX: Package = Package(&["libpmix2t64"]);
    pub const PMIX_WITH_HEADERS: Package = Package(&["libpmix-dev"]);
    pub const QUOTA: Package = Package(&["quota"]);
    pub const RCLONE: Package = Package(&["rclone"]);
    pub const RESTIC: Package = Package(&["restic"]);
    pub const SLURM: Package = Package(&["munge", "slurm-wlm"]);
    pub const SLURMDBD: Package = Package(&["slurmdbd", "slurm-wlm-mysql-plugin"]);
    pub const SSH_CLIENT: Package = Package(&["openssh-client"]);
    /// The PAM module brings a check of passwords, which without its dictionary refuses all.
    pub const SSSD: Package =
        Package(&["sssd-ldap", "libnss-sss", "libpam-sss", "cracklib-runtime"]);
    pub const SUDO: Package = Package(&["sudo"]);
    pub const TIMESYNCD: Package = Package(&["systemd-timesyncd"]);
    pub const TINYPROXY: Package = Package(&["tinyproxy-bin"]);
    pub const TMUX: Package = Package(&["tmux"]);
    pub const WIREGUARD: Package = Package(&["wireguard-tools", "iproute2", "iputils-ping"]);
}

pub mod units {
    use super::UnitName;

    pub const LDAP_SERVER: UnitName = UnitName("slapd");
    pub const LOGIND: UnitName = UnitName("systemd-logind");
    pub const MUNGE: UnitName = UnitName("munge");
    pub const NFS_SERVER: UnitName = UnitName("nfs-server");
    pub const SLURMCTLD: UnitName = UnitName("slurmctld");
    pub const SLURMD: UnitName = UnitName("slurmd");
    pub const SLURMDBD: UnitName = UnitName("slurmdbd");
    pub const SSHD: UnitName = UnitName("ssh");
    pub const SSSD: UnitName = UnitName("sssd");
    pub const TIMESYNCD: UnitName = UnitName("systemd-timesyncd");
}

impl Package {
    pub fn names(self) -> impl Iterator<Item = PackageName> {
        self.0.iter().map(|name| built_in(name))
    }

    pub fn has(self, name: &str) -> bool {
        self.0.contains(&name)
    }
}

impl UnitName {
    /// Where an admin's version of the unit goes.
    pub fn path(self) -> String {
        let suffix = if self.0.contains('.') { "" } else { ".service" };
        format!("/etc/systemd/system/{self}{suffix}")
    }
}

impl From<UnitName> for Unit {
    fn from(name: UnitName) -> Self {
        built_in(name.0)
    }
}

impl PartialEq<UnitName> for Unit {
    fn eq(&self, name: &UnitName) -> bool {
        self.as_str() == name.0
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
