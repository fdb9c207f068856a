//! The kinds of finding.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IntoDeserializer};

/// The stable name of a kind of finding. docs/findings.md explains each, or for `doctor` docs/operations.md.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    // The command line and the file.
    Usage,
    ConfigUnreadable,
    ConfigSyntax,
    UnknownKey,
    MissingKey,
    InvalidValue,
    NotSupportedYet,
    /// A host names a partition that looks like a slip for a defined one, or a hook one that does
    /// not exist.
    UndefinedPartition,
    /// `ssh_allowed_cidrs` admits the whole internet.
    OpenToAll,
    /// With `ssh`, an `ebs` or `efs` share is a directory.
    PlainDirectory,
    /// The change ends jobs, loses something, or removes the cluster. Answer, or pass `--yes`.
    ConfirmationNeeded,
    CurlyQuotes,
    /// The database's password is one that RDS changes weekly.
    RotatingPassword,
    /// `slurm.settings` has an option that the controller's Slurm no longer has.
    OptionDropped,
    /// The config is older than the cluster's.
    OutdatedFile,
    // What the file refers to.
    /// A file or a variable that the config names is not there.
    SourceUnreadable,
    DownloadFailed,
    /// A script, key, certificate or password can't be used as it is, as with CRLF line ends.
    UnfitContent,
    // A cloud.
    /// There are none, or they have expired or are not accepted.
    Credentials,
    AccessDenied,
    NoCapacity,
    Quota,
    /// Any other refusal, in AWS's words, or no answer.
    CloudFailed,
    /// An id in the config, or the image, is not in this region of this account.
    NotInAccount,
    /// The subnet, instance type or volume does not fit the config in another way.
    Unsuitable,
    /// A file in `admin_keys` can't be read here.
    AdminKeyUnread,
    /// What costs money after `down`, `stop` or a failure.
    StillBilled,
    /// `efa` is off for an instance type that has it, or some of its network cards go unused.
    EfaUnused,
    /// The subnet has no route to the internet.
    NoWayOut,
    UnknownInstanceType,
    NotSoldInZone,
    WrongArchitecture,
    RootTooSmall,
    EfaUnsupported,
    /// The cluster alone needs more than the account's Standard, G or P quota. Checked only if you
    /// may read quotas.
    VcpuQuota,
    /// A capacity reservation does not fit its group, or is not active.
    Reservation,
    /// Spot instances may lack the right to use the account's EBS key.
    SpotKey,
    NoLustreClient,
    // Reaching a host.
    /// `~/.ssh/config`, known_hosts or `identity_file` can't be used.
    SshSettings,
    HostUnreachable,
    HostKeyUnknown,
    HostKeyChanged,
    HostKeyRevoked,
    LoginRefused,
    NoSudo,
    // What a host is like.
    /// Not Ubuntu 24.04 (or built on it), Debian 12 or Debian 13. An `ami` is judged by its name
    /// first.
    UnsupportedOs,
    /// No systemd or no apt.
    NoSystemd,
    /// An error if the node's Slurm is newer than the controller's, or too old for it; otherwise a
    /// warning.
    SlurmVersion,
    /// Against the controller: a warning from 30 s, an error from 150 s. munge allows 300 s between
    /// any two nodes.
    ClockSkew,
    /// A compute host can't isolate jobs.
    NoCgroupV2,
    /// Another account has the id of `slurm`, of `munge`, or that a person is to get.
    IdCollision,
    /// A service account gets another id than its usual one.
    IdChosen,
    AccountRenumbered,
    /// An account must be renumbered, but runs processes or comes from a directory service.
    AccountInUse,
    /// A card is on the bus and `nvidia-smi` does not report it.
    GpuDriver,
    GpuMissing,
    GpuMig,
    GpuExclusionUnused,
    /// Slurm counts fewer CPUs than the system, as it does with efficiency cores.
    CpusLeftOut,
    /// Nothing would be left for jobs.
    ReservedTooMuch,
    /// No IPv4 address of its own, or not the one in `address`. For an elastic node: its address is
    /// taken, or the subnet has none left.
    NoAddress,
    /// Its host name can't be a node name, or another host has it.
    NodeName,
    DuplicateHost,
    ForeignCluster,
    ExistingSlurm,
    /// A key that can't change differs from what the cluster was made with.
    RefusedChange,
    /// Every compute host has an error.
    NoComputeNode,
    /// `plan` can't look at a machine that does not run, or know the CPU layout before Slurm is
    /// installed.
    NotMeasuredYet,
    DiskMissing,
    DiskNotBlank,
    /// Files, a link or another mount are where a share would go.
    MountHidesFiles,
    /// The controller has GPUs and does not compute.
    GpusUnused,
    /// It is a desktop, and suspending is not turned off.
    MaySuspend,
    /// `--adopt` would not keep some of the old settings.
    SettingsDropped,
    // People and their history.
    /// A person's ids differ between hosts, or two people have one id. An error for a listed
    /// person.
    UidMismatch,
    HomeNotShared,
    /// A home is elsewhere than `users.home`, and is not moved.
    HomeKept,
    /// The account that you log in with would be locked, or lose its last key or its sudo.
    AdminLockout,
    /// sshd's own settings may keep people out, or not everyone can run jobs.
    LoginRestricted,
    /// SSSD or slapd is in use on the host already.
    ExistingDirectory,
    DirectoryFailed,
    DatabaseFailed,
    // Running.
    /// Another run is changing the cluster.
    Locked,
    NoCluster,
    NewerFormat,
    BadAnswer,
    StepFailed,
    HookFailed,
    /// munge, registration or the test job failed, or slurmctld is not running.
    NodeNotReady,
    /// Someone took the node out of service, and it is left so.
    NodeDrained,
    /// Slurm would not start a test job at once.
    JobNotTried,
    /// A host that left the config could not be reached, and still has the files of `cluster`.
    HostNotCleaned,
    /// What `down`, `restore` or `--adopt` left in place.
    Kept,
    Stopped,
    /// A share is left out, because its server has failed.
    ShareUnavailable,
    Interrupted,
    WaitingForJobs,
    /// What `--limit` does not touch, or a backup does not hold.
    LeftOut,
    DaemonFailed,
    /// Slurm can't use the new config, and goes on with the old one.
    ConfigRejected,
    /// What the run created is removed, and where the logs are.
    RolledBack,
    // What is wrong with a running cluster.
    /// A file that `up` wrote was changed by hand.
    Drift,
    /// A node has another munge key than the controller.
    MungeKey,
    PortBlocked,
    AddressChanged,
    LessHardware,
    MountBroken,
    DiskFull,
    DaemonStopped,
    UnfinishedRun,
    /// An update of munge is out.
    UpdateWaiting,
    /// Docker lets people use GPUs that their jobs were not given.
    LimitsBypassed,
    /// Something that keeps people from harming each other does not work.
    GuardNotInForce,
    /// A disk is nearly full, or one person is filling it.
    DiskFilling,
    /// A person is near or over their quota.
    OverQuota,
    /// The figures for a disk are not there yet, or leave something out.
    DiskUseUnknown,
    /// The queue has no room, or little room, for more jobs.
    QueueFull,
    /// A node's own slurm.conf hides the one that the controller serves.
    StrayConfig,
    /// MPI programs will not start as one program, or will hang.
    MpiBroken,
    /// AppArmor keeps users from running containers.
    ContainersBlocked,
    // Elastic nodes.
    /// The controller can't run this `cluster`.
    UnfitBinary,
    /// AWS had no room to make a group's image, so its nodes start slowly.
    NoImage,
    GroupResting,
    /// An elastic group launches nothing until the next `up`.
    GroupPaused,
    /// The controller's instance profile is the user's, who must give it the steward's rights.
    OwnProfile,
    // Importing.
    NotImported,
    /// `import` has changed something that costs money or lets someone in.
    ImportDiffers,
    /// A line that `import` or `init` wrote needs a change.
    Placeholder,
    // Later ones come last, so that each keeps its number.
    /// A new share of CPUs for each GPU waits for queued jobs.
    DefaultDeferred,
    /// `settings` has an option that the controller's Slurm does not know, as with a typing slip.
    UnknownOption,
    ServiceMasked,
    PortInUse,
    NotWritable,
    /// A system directory such as `/etc` or `/var/log` has an owner or mode under which munge
    /// refuses to start.
    UnsafeDirectory,
    MissingProgram,
    /// apt would remove a package, such as MySQL for MariaDB. `cluster` never lets it.
    PackageConflict,
    UnknownPackage,
    /// A package lacks what it depends on, which stops apt; or one could not be set up earlier,
    /// which does not.
    BrokenPackage,
    /// The change makes systemd reload, which takes the GPUs from running Docker containers that
    /// use its cgroup driver.
    ContainersLoseGpus,
    WrongOwner,
    /// An ordinary user can't do something that jobs need.
    UserBlocked,
    /// A logout deletes the shared memory of running jobs.
    SharedMemoryRemoved,
    /// Jobs get too little shared or locked memory.
    LowLimit,
    LargePacketsLost,
    /// A node's name leads to another address than its own.
    WrongAddress,
    /// A host is a clone, has been reinstalled, or takes another machine's place.
    MachineChanged,
    /// A login leads to another machine than the node that it should.
    WrongMachine,
    /// The controller has no record, and the nodes belong to a cluster of that name.
    LostController,
    /// The cluster of the backup still has a controller on another machine.
    ControllerAlive,
    BackupChecked,
    /// `restore` has held or cancelled jobs that may have run already.
    JobsHeld,
    OldBackup,
    /// The snapshots of people's files are old, have failed, are out of room or are damaged.
    SnapshotFailed,
    /// The snapshots have no such file that the person may have.
    NotInSnapshots,
    /// What the backups or the snapshots do not protect against.
    NotProtected,
    MailNotSent,
    AlertNotSent,
    CommandFailed,
    JobFailed,
    /// `usage` needs accounting, and the cluster has none.
    NoHistory,
    /// Someone who is locked still has jobs.
    JobsRemain,
    /// A node's own checks have found a fault, and it takes no jobs until that has passed.
    Unhealthy,
    /// Slurm calls jobs running that have no process.
    LostJobs,
    /// A process that is in no job uses a GPU.
    GpuOccupied,
    /// Automatic updates can replace the NVIDIA driver under running jobs.
    DriverNotHeld,
    /// The kernel is held with the driver, and gets no automatic updates.
    KernelHeld,
    OutputFailed,
    // Money.
    /// `up` is about to make something that costs money.
    CostAdded,
    NoPrice,
    /// The budget does not cover what is always on, or what the config adds.
    OverBudget,
    /// Most of the month's budget is spent, or jobs wait for money.
    BudgetLow,
    /// Spending is not being counted. With a budget, no node is launched.
    MeterFailed,
    CostIncomplete,
    NetworkOverlap,
    UdpBlocked,
    LinkDown,
    CloudLeftOut,
    /// The account and region do not have the lab's cloud, or have another lab's.
    WrongCloud,
}

impl Code {
    /// Whether something was tried and failed, as opposed to being judged and refused.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Credentials
                | Self::AccessDenied
                | Self::NoCapacity
                | Self::Quota
                | Self::CloudFailed
                | Self::Stopped
                | Self::ShareUnavailable
                | Self::HostUnreachable
                | Self::HostKeyUnknown
                | Self::HostKeyChanged
                | Self::HostKeyRevoked
                | Self::LoginRefused
                | Self::NoSudo
                | Self::Locked
                | Self::NoCluster
                | Self::NewerFormat
                | Self::WrongMachine
                | Self::BadAnswer
                | Self::StepFailed
                | Self::HookFailed
                | Self::CommandFailed
                | Self::JobFailed
                | Self::DownloadFailed
                | Self::DirectoryFailed
                | Self::DatabaseFailed
                | Self::NodeNotReady
                | Self::HostNotCleaned
                | Self::Interrupted
                | Self::DaemonFailed
                | Self::DiskFull
                | Self::ConfigRejected
                | Self::MeterFailed
                | Self::UdpBlocked
                | Self::LinkDown
        )
    }

    /// Whether an error of this kind is our caution rather than a certain failure.
    pub fn can_be_overruled(self) -> bool {
        matches!(
            self,
            Self::UnsupportedOs
                | Self::SlurmVersion
                | Self::ClockSkew
                | Self::VcpuQuota
                | Self::NoLustreClient
                | Self::WrongCloud
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        Self::deserialize(text.into_deserializer())
            .map_err(|_: serde::de::value::Error| format!("there is no finding code `{text}`"))
    }
}
