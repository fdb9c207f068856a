//! Job history and limits: slurmdbd on the controller, and a MariaDB unless the site has one.

mod history;

use std::collections::BTreeSet;

use cluster_core::{
    model::names::{PackageName, fixed, join},
    spec::{Database, Role, Spec},
};
use cluster_host::resource::{
    Access, Associations, Content, GpuLimit, OneTimeTask, PasswordName, QosLimit, Resource,
    Service, ServiceState,
};

use super::{HEADER, NodeContext, NodeResources, drop_in, file, log_rotation, settings_file};
use crate::{
    cluster::Cluster,
    slurm::{LOG_DIRECTORY, limits, partition_qos, state_directory},
};

pub const DATA: &str = "/var/lib/cluster/accounting";
pub const SOCKET: &str = "/run/cluster-database/socket";
pub(super) const SERVER: &str = "cluster-database";
pub(super) const UNIT: &str = "slurmdbd";
const SERVER_CONFIG: &str = "/etc/slurm/cluster-database.cnf";
const AUTHORITIES: &str = "/etc/slurm/cluster-database-ca.pem";

impl NodeContext<'_> {
    /// `None` on any node but the controller.
    pub(super) fn database(&self) -> Option<&Database> {
        let accounting = self.cluster.spec.accounting.as_ref();
        accounting.filter(|_| self.node.has(Role::Controller)).map(|it| &it.database)
    }
}

pub(super) fn packages(context: &NodeContext) -> Vec<PackageName> {
    let Some(database) = context.database() else { return Vec::new() };
    let storage = if database.server.is_some() { "ca-certificates" } else { "mariadb-server-core" };
    // MySQL's client does as well, and conflicts with MariaDB's.
    let has_client = context.facts.mysql_packages.iter().any(|it| it.as_str().contains("client"));
    let client = (!has_client).then_some("mariadb-client-core");
    [UNIT, "slurm-wlm-mysql-plugin"].into_iter().chain(client).chain([storage]).map(fixed).collect()
}

/// Comes after the packages. It is a server of its own, so that a MariaDB which the host has
/// already is left alone. It has no port and no password: only root and `slurm` get in.
pub(super) fn add_server(context: &NodeContext, resources: &mut NodeResources) {
    if context.database().is_none_or(|database| database.server.is_some()) {
        return;
    }
    let pool_mib = (context.node.memory.mib() / 16).clamp(128, 4096) / 128 * 128;
    let config = format!(
        "[mariadbd]\ndatadir = {DATA}\nsocket = {SOCKET}\nskip-networking\n\
         innodb_buffer_pool_size = {pool_mib}M\ninnodb_log_file_size = 64M\n\
         innodb_lock_wait_timeout = 900\nloose-innodb_snapshot_isolation = OFF\n\n\
         [client]\nsocket = {SOCKET}\n"
    );
    let unit = format!(
        "[Unit]\nDescription=MariaDB for Slurm's accounting\nRequiresMountsFor={DATA}\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=notify\nUser=slurm\nRuntimeDirectory={SERVER}\nRuntimeDirectoryMode=700\n\
         ExecStart=/usr/sbin/mariadbd --defaults-file={SERVER_CONFIG}\n\
         ExecStartPost=-+mariadb-upgrade --defaults-file={SERVER_CONFIG} --silent\n\
         LimitNOFILE=32768\nTimeoutSec=900\nRestart=on-failure\nRestartSec=5\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    if !context.facts.traits.accounting_data {
        resources.prepare.push(Resource::OneTimeTask(OneTimeTask::CreateDatabase(fixed(DATA))));
    }
    resources.prepare.extend([
        settings_file(SERVER_CONFIG, &config, &[SERVER]),
        settings_file(&format!("/etc/systemd/system/{SERVER}.service"), &unit, &[SERVER]),
        Resource::Service(Service { unit: fixed(SERVER), state: ServiceState::Running }),
    ]);
}

/// Comes before slurmctld, which would hold the jobs of anyone who has no association yet.
pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    if context.cluster.spec.accounting.is_some() {
        history::add_server(context, resources);
    }
    let Some(database) = context.database() else { return };
    let cluster = context.cluster;
    let environment = match &database.server {
        None => format!("Environment=MYSQL_UNIX_PORT={SOCKET}\n"),
        // From 3.4 on, MariaDB's library insists on TLS unless it is told this.
        Some(server) if !server.tls => {
            "Environment=MARIADB_TLS_DISABLE_PEER_VERIFICATION=1\n".into()
        }
        Some(_) => String::new(),
    };
    let after = format!("After={SERVER}.service nss-user-lookup.target\n");
    let authorities = database.server.as_ref().and_then(|server| server.authorities());
    resources.configure.extend(authorities.map(|location| {
        file(
            AUTHORITIES,
            Content::Bytes(cluster.materials.get(&location)),
            Access::ROOT_FILE,
            &[UNIT],
        )
    }));
    resources.configure.extend([
        drop_in(UNIT, &after, &format!("PIDFile=\nRuntimeDirectory={UNIT}\n{environment}")),
        log_rotation(UNIT),
        file(
            "/etc/slurm/slurmdbd.conf",
            config(context, database),
            Access { owner: "slurm", mode: 0o600 },
            &[UNIT],
        ),
    ]);
    if cluster.history.has_stale_cluster_id {
        let path = format!("{}/clustername", state_directory(&cluster.spec.name));
        resources.configure.push(Resource::OneTimeTask(OneTimeTask::ForgetClusterId(fixed(&path))));
    }
    resources.service(fixed(UNIT), ServiceState::Running);

    // Even with no limits, since slurmdbd shows people only the jobs of their associations.
    if cluster.spec.has_limits() || !site_enforces(&cluster.spec) {
        resources.services.push(Resource::Associations(associations(context)));
    }
}

/// Whether the site decides by associations of its own who may submit jobs.
fn site_enforces(spec: &Spec) -> bool {
    spec.slurm.settings.get("AccountingStorageEnforce").is_some()
}

/// To Slurm's database, names that differ only in case are one person. The first who may submit gets the association.
fn associations(context: &NodeContext) -> Associations {
    let Cluster { spec, roster, .. } = context.cluster;
    let locked = roster.members.iter().filter(|member| context.is_locked(member));
    let locked: BTreeSet<_> = locked.map(|member| &member.name).collect();
    let people = roster.members.iter().map(|member| &member.name).chain(&roster.locals);
    let mut taken = BTreeSet::new();
    let people = people.filter(|name| !locked.contains(name) && taken.insert(name.without_case()));
    // `up` runs its test jobs as nobody.
    let allowed = people.cloned().chain([fixed("nobody")]).collect();
    let barred = locked.into_iter().filter(|name| !taken.contains(&name.without_case()));
    let barred = barred.filter(|_| spec.has_limits()).cloned().collect();
    Associations { cluster: spec.name.clone(), allowed, barred }
}

/// Comes after slurmctld, from which the database learns that there are GPUs.
pub(super) fn add_limits(context: &NodeContext, resources: &mut NodeResources) {
    let (cluster, spec) = (context.cluster, &context.cluster.spec);
    history::add_mender(context, resources);
    if context.database().is_none() || !spec.has_limits() {
        return;
    }
    let own =
        spec.users.accounts.iter().filter_map(|(name, it)| Some((name.clone(), it.max_gpus?)));
    let limit = GpuLimit {
        cluster: spec.name.clone(),
        gpus: spec.limits.gpus_per_user,
        own: own.collect(),
        has_qos: limits::has_personal_qos(spec),
    };
    resources.services.push(Resource::GpuLimit(limit));
    resources.services.extend(cluster.partitions.iter().filter_map(|(name, partition)| {
        let qos = partition_qos(cluster, name)?;
        Some(Resource::QosLimit(QosLimit { qos, gpus_per_user: partition.gpus_per_user }))
    }));
    // Last, since Slurm refuses a job whose QOS is not there yet.
    let table = limits::table(cluster).map(Content::Text);
    resources.services.extend(table.map(|it| file(limits::TABLE, it, Access::ROOT_FILE, &[])));
}

/// The lines for slurmctld's unit. It does not start without a partition's QOS, which a new or a
/// restored database lacks.
pub(super) fn create_qos(cluster: &Cluster) -> String {
    match join(cluster.partitions.keys().filter_map(|name| partition_qos(cluster, name)), ",") {
        names if names.is_empty() => names,
        names => format!(
            "ExecStartPre=-/usr/bin/timeout 30 /usr/bin/sacctmgr --immediate --quiet add qos {names} Flags=DenyOnLimit\n"
        ),
    }
}

fn config(context: &NodeContext, database: &Database) -> Content {
    // Jobs are private, because the history has their command lines.
    // slurmdbd learns of other clusters only as it starts, so a new one must change this file.
    let others = join(&context.cluster.history.other_clusters, " ");
    let text = format!(
        "{HEADER}# Other clusters in the database: {others}\n\
         AuthType=auth/munge\nDbdHost=localhost\nSlurmUser=slurm\nParameters=PreserveCaseUser\nPrivateData=jobs\n\
         LogFile={LOG_DIRECTORY}/{UNIT}.log\nPidFile=/run/{UNIT}/{UNIT}.pid\n\
         StorageType=accounting_storage/mysql\nStorageLoc={}\n",
        database.name
    );
    let Some(server) = &database.server else {
        return Content::Text(text + "StorageHost=localhost\nStorageUser=slurm\n");
    };
    let tls = match server.authorities() {
        Some(_) => format!("StorageParameters=SSL_CA={AUTHORITIES}\n"),
        None if server.tls => format!("StorageParameters=SSL_CA={}\n", super::SYSTEM_AUTHORITIES),
        None => String::new(),
    };
    // To MariaDB's library, `localhost` means a socket and no port.
    let host = if server.host.as_str() == "localhost" { "127.0.0.1" } else { server.host.as_str() };
    let text = format!(
        "{text}{tls}StorageHost={host}\nStoragePort={}\nStorageUser={}\nStoragePass=",
        server.port, server.user
    );
    Content::WithPassword(text, PasswordName::Database)
}
