//! Job history and limits: slurmdbd on the controller, and a MariaDB unless the site has one.

mod history;

use std::collections::BTreeSet;

use cluster_core::{
    model::slurm_version::Version,
    spec::{Database, inputs::passwords},
};

use super::prelude::*;
use crate::slurm::{LOG_DIRECTORY, limits, partition_qos, state_directory};

pub const DATA: &str = "/var/lib/cluster/accounting";
pub const SOCKET: &str = "/run/cluster-database/socket";
pub const SERVER: UnitName = UnitName("cluster-database");
const UNIT: UnitName = units::SLURMDBD;
pub const DATABASE_PASSWORD: PasswordName = PasswordName("Database");
const SERVER_CONFIG: &str = "/etc/slurm/cluster-database.cnf";
const AUTHORITIES: &str = "/etc/slurm/cluster-database-ca.pem";

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Base, add),
        (Stage::AfterController, add_limits),
        (Stage::Servers, add_server),
    ],
    packages,
    paths: &[
        PASSWORD.path,
        "/etc/logrotate.d/slurmdbd",
        history::SERVER,
        history::MENDER,
        history::NOTES,
    ],
    passwords: &[PASSWORD],
    slurm_options,
    logs: &[
        Log { rank: 70, name: "slurmdbd", source: LogSource::Daemon(UNIT) },
        Log { rank: 80, name: "database", source: LogSource::Journal(&[SERVER]) },
    ],
    grants,
    ..Feature::NONE
};

const PASSWORD: Password = Password {
    name: DATABASE_PASSWORD,
    source: |spec| Some(Source::Password("the database's", &spec.database_server()?.password)),
    quote: Some(passwords::for_slurm),
    path: "/etc/slurm/slurmdbd.conf",
    prefix: "StoragePass=",
};

fn grants(spec: &Spec, grants: &mut Grants) {
    if let Some(accounting) = &spec.accounting {
        let database = accounting.database.label();
        grants.add("accounting", LossKind::History, "stops keeping the job history in", database);
    }
    if spec.limits.gpus_per_user.is_some() {
        grants.add("accounting", LossKind::Limit, "turns off", "the limit on each person's GPUs");
    }
    if spec.limits.fairshare {
        grants.add("accounting", LossKind::Limit, "turns off", "fair share");
    }
}

/// Past those in the database, and past those that a restore has forgotten.
fn first_job_id(cluster: &Cluster) -> Option<u32> {
    let of_database = cluster.history.start.as_ref().map(|start| start.first_job_id);
    of_database.max(cluster.first_job_id).filter(|first| *first > 1)
}

fn slurm_options(cluster: &Cluster, options: &mut Options) {
    let Cluster { spec, controller, .. } = cluster;
    if spec.accounting.is_none() {
        cluster.first_job_id.inspect(|first| options.set("FirstJobId", first));
        // With no database, the main scheduler of these releases takes every account for invalid.
        // Only backfill starts queued jobs, and by itself it looks every 30 s.
        if (Version(23, 11)..Version(24, 11)).contains(&controller.slurm) {
            options.set("SchedulerParameters", "bf_interval=2");
        }
        return;
    }
    options.set("AccountingStorageType", "accounting_storage/slurmdbd");
    options.set("AccountingStorageHost", controller.address);
    let kinds: BTreeSet<_> =
        cluster.compute_nodes().flat_map(Node::usable_gpus).map(|gpu| &gpu.kind).collect();
    let kinds = join(kinds.iter().map(|kind| format!(",gres/gpu:{kind}")), "");
    options.set("AccountingStorageTRES", format!("gres/gpu{kinds}"));
    if let Some(first) = first_job_id(cluster) {
        options.set("FirstJobId", first);
    }
    if spec.has_limits() {
        options.set("AccountingStorageEnforce", "associations,limits");
    }
    if spec.limits.fairshare {
        options.set("PriorityType", "priority/multifactor");
        options.set("PriorityWeightFairshare", 10_000);
        options.set("PriorityWeightAge", 1000);
    }
}

impl NodeContext<'_> {
    /// `None` on any node but the controller.
    pub(super) fn database(&self) -> Option<&Database> {
        let accounting = self.spec.accounting.as_ref();
        accounting.filter(|_| self.node.has(Role::Controller)).map(|it| &it.database)
    }
}

fn packages(context: &NodeContext) -> Vec<Package> {
    let Some(database) = context.database() else { return Vec::new() };
    let storage =
        if database.server.is_some() { packages::AUTHORITIES } else { packages::MARIADB_SERVER };
    // MySQL's client does as well, and conflicts with MariaDB's.
    let has_client = context.facts.mysql_packages.iter().any(|it| it.as_str().contains("client"));
    needed([(packages::SLURMDBD, true), (packages::MARIADB_CLIENT, !has_client), (storage, true)])
}

/// It is a server of its own, so that a MariaDB which the host has already is left alone. It has no
/// port and no password: only root and `slurm` get in.
fn add_server(context: &NodeContext, resources: &mut NodeResources) {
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
        let (what, create) = (format!("directory {DATA}"), calls::database::create_database(DATA));
        resources.prepare.push(one_time_task(Action::Create, &what, create, &[]));
    }
    resources.prepare.extend([
        settings_file(SERVER_CONFIG, &config, &[SERVER]),
        unit_file(SERVER, &unit),
        service(SERVER, ServiceState::Running),
    ]);
}

/// Comes before slurmctld, which would hold the jobs of anyone who has no association yet.
fn add(context: &NodeContext, resources: &mut NodeResources) {
    if context.spec.accounting.is_some() {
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
        plain_file(AUTHORITIES, Content::Bytes(cluster.materials.get(&location)), &[UNIT])
    }));
    resources.configure.extend([
        drop_in(UNIT, &after, &format!("PIDFile=\nRuntimeDirectory={UNIT}\n{environment}")),
        log_rotation(UNIT),
        config(context, database),
    ]);
    if cluster.history.has_stale_cluster_id {
        let path = format!("{}/clustername", state_directory(&cluster.spec.name));
        let (what, remove) = (format!("file {path}"), calls::files::remove_file(&path));
        resources.configure.push(one_time_task(Action::Remove, &what, remove, &[units::SLURMCTLD]));
    }
    resources.service(UNIT, ServiceState::Running);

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
    let allowed = people.cloned().chain([built_in("nobody")]).collect();
    let barred = locked.into_iter().filter(|name| !taken.contains(&name.without_case()));
    let barred = barred.filter(|_| spec.has_limits()).cloned().collect();
    Associations { cluster: spec.name.clone(), allowed, barred }
}

/// Comes after slurmctld, from which the database learns that there are GPUs.
fn add_limits(context: &NodeContext, resources: &mut NodeResources) {
    let (cluster, spec) = (context.cluster, context.spec);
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
    resources.services.extend(table.map(|it| plain_file(limits::TABLE, it, &[])));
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

fn config(context: &NodeContext, database: &Database) -> Resource {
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
        let text = Content::Text(text + "StorageHost=localhost\nStorageUser=slurm\n");
        return file(PASSWORD.path, text, Access { owner: "slurm", mode: 0o600 }, &[UNIT]);
    };
    let tls = match server.authorities() {
        Some(_) => format!("StorageParameters=SSL_CA={AUTHORITIES}\n"),
        None if server.tls => format!("StorageParameters=SSL_CA={SYSTEM_AUTHORITIES}\n"),
        None => String::new(),
    };
    // To MariaDB's library, `localhost` means a socket and no port.
    let host = if server.host.as_str() == "localhost" { "127.0.0.1" } else { server.host.as_str() };
    let text = format!(
        "{text}{tls}StorageHost={host}\nStoragePort={}\nStorageUser={}\n",
        server.port, server.user
    );
    PASSWORD.file(&text, "slurm", &[UNIT])
}

pub(super) mod calls {
    pub(super) use crate::calls::*;

    cluster_host::calls! {
        database in "database.sh" {
            create_database(path);
        }
        history in "history.sh" needs [job_records] {
            serve_history(fields);
        }
        mend_history in "mend-history.sh" needs [inspect] {
            note_jobs() or_exit;
            use_history(database, cluster) or_exit;
            end_lost_jobs();
            end_restored_jobs(state);
            give_jobs_to_owners(; account);
        }
    }
}
