//! From each command's flags to its function, and from its report to its summary.

use std::path::PathBuf;

use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::provider::Data,
    spec::Recipient,
};
use cluster_ops::{
    commands::{
        self,
        backup::{Encryption, backup},
        config::ConfigQuery,
        cost::{CostQuery, cost},
        doctor::doctor,
        down::down,
        drain::{drain_nodes, resume_nodes},
        exec::{ExecQuery, exec},
        forget::forget_nodes,
        plan::plan,
        power,
        reboot::reboot_nodes,
        restore::{
            BackupChoice,
            check::{check_backup, check_newest_backup},
            restore,
        },
        rotate_key::rotate_key,
        shell::end_shell_jobs,
        status::{status, watch},
        up::{UpFlags, up},
        upgrade::upgrade_nodes,
        usage::{UsageQuery, disk_usage, usage},
        users::{align_users, audit_users},
        validate::validate,
    },
    session::{logs::LogQuery, report::Report},
};

use crate::{
    account,
    args::{Args, Command, DEFAULT_CONFIG, Names, Node, Users},
    bundle, config, init, journal, manual, metrics,
    output::{Console, Screen, summary},
    shell, snapshots, ssh, steward, web,
    wiring::{Exit, Run, load},
};

const CHANGES_PENDING: u8 = 3;
const USUAL_LOG_LINES: u32 = 20;

/// Returns the exit status.
pub(crate) async fn run(args: Args, console: &Console) -> u8 {
    match dispatch(&args, console).await {
        Ok(status) | Err(Exit::Status(status)) => status,
        Err(Exit::Error(finding)) => console.fail(finding),
    }
}

async fn dispatch(args: &Args, console: &Console) -> Result<u8, Exit> {
    let (global, open) = (&args.global, async || Run::open(args, console).await);
    Ok(match &args.command {
        Command::Init => {
            init::write(global)?;
            console.finish(&Report::<()>::default(), |_| summary::init(global))
        }
        Command::List { region } => account::list(region.as_ref(), global, console).await?,
        Command::IamPolicy { controller, boundary } => {
            account::iam_policy(*controller, *boundary, global, console).await?
        }
        Command::Steward(task) => steward::run(task, console).await,
        Command::Schema => console.finish_with(&cluster_core::spec::schema()),
        Command::Completions { shell } => console.finish_with_text(&manual::completions(*shell)),
        Command::Man { into } => console.finish_with_text(&manual::man(into.as_deref())?),
        Command::Reference { page } => console.finish_with_text(&manual::reference(*page)),
        Command::Import { file } => config::import(file, console)?,
        Command::Validate(_) => {
            let (spec, findings) = load(args, console)?;
            let report =
                Report::of([findings, validate(&spec).await].concat(), &args.command.policy());
            console.finish(&report, |it| summary::validate(it, &spec))
        }
        Command::Events { run, list } => {
            let (spec, findings) = load(args, console)?;
            findings.iter().for_each(|finding| console.show_finding(finding));
            console.finish_with_runs(&journal::read(&spec.name, run.as_deref(), *list)?, *list)
        }
        Command::Plan { check, scope_flags, .. } => {
            show_plan(open().await?, &scope_flags.for_up(), *check, global.verbose > 0).await?
        }
        Command::Up {
            dry_run, rollback_on_failure, assume_spent, job_flags, scope_flags, ..
        } => {
            let (roll_back, assume_spent) = (*rollback_on_failure, *assume_spent);
            let flags = UpFlags {
                roll_back,
                assume_spent,
                end_jobs: job_flags.end_jobs,
                ..scope_flags.for_up()
            };
            let run = open().await?;
            match dry_run {
                true => show_plan(run, &flags, false, global.verbose > 0).await?,
                false => {
                    run.show(async |c, s| up(c, s, &flags).await, |it| summary::up(it, global))
                        .await?
                }
            }
        }
        Command::Down { delete_data } => {
            let (run, data) = (open().await?, if *delete_data { Data::Delete } else { Data::Keep });
            let backend = run.spec.backend();
            run.show(async |c, s| down(c, s, data).await, |it| summary::down(it, backend)).await?
        }
        Command::Stop => open().await?.show(power::stop, summary::stop).await?,
        Command::Start => open().await?.show(power::start, |it| summary::status(it, false)).await?,
        Command::Status { watch: false, all } => {
            open().await?.show(status, |it| summary::status(it, *all)).await?
        }
        Command::Status { watch: true, .. } => {
            let (run, mut screen) = (open().await?, Screen::default());
            run.show(async |c, s| watch(c, s, |it| screen.show(it)).await, summary::nothing).await?
        }
        Command::Metrics { into } => {
            let run = open().await?;
            let mut report = run.perform(status).await?;
            // A timer would log each warning every minute.
            report.findings.retain(Finding::is_error);
            let mut text = metrics::text(&report)?;
            if let Some(path) = into {
                metrics::write(path, &std::mem::take(&mut text))?;
            }
            run.finish(report, |_| text)
        }
        Command::Doctor(_) => open().await?.show(doctor, summary::doctor).await?,
        Command::Usage { disk: true, csv, .. } => {
            open().await?.show(disk_usage, |it| summary::disk_usage(it, *csv)).await?
        }
        Command::Usage { since, until, by, csv, disk: false } => {
            let query = UsageQuery { since: since.clone(), until: until.clone(), by: *by };
            open()
                .await?
                .show(async |c, s| usage(c, s, &query).await, |it| summary::usage(it, *by, *csv))
                .await?
        }
        Command::Cost { month, by } => {
            let query = CostQuery { month: *month, by: *by };
            open().await?.show(async |c, s| cost(c, s, &query).await, summary::cost).await?
        }
        Command::Config { revision, list, into } => {
            let query = ConfigQuery {
                revision: *revision,
                list: *list,
                into: into.clone(),
                hides_secrets: false,
            };
            let (run, file) = (open().await?, into.as_ref().map(|it| it.join(DEFAULT_CONFIG)));
            let report =
                run.perform(async |c, s| commands::config::config(c, s, &query).await).await?;
            run.finish(report, |it| summary::config(it, file.as_deref()))
        }
        Command::Logs { nodes, service, lines, follow, bundle, .. } => {
            let mut query =
                if bundle.is_some() { LogQuery::for_bundle() } else { LogQuery::default() };
            (query.nodes, query.follow) = (Names::all(nodes), *follow);
            query.lines = lines.unwrap_or(query.lines.max(USUAL_LOG_LINES));
            if !service.is_empty() {
                query.services.clone_from(service);
            }
            show_logs(open().await?, &query, bundle.as_ref()).await?
        }
        Command::Exec { nodes, sudo, timeout, command, .. } => {
            let query = ExecQuery {
                nodes: Names::all(nodes),
                command: command.clone(),
                sudo: *sudo,
                timeout: *timeout,
            };
            open().await?.show(async |c, s| exec(c, s, &query).await, summary::exec).await?
        }
        Command::Ssh { node, all, forward, no_shell, command } => {
            let run = open().await?;
            let session = ssh::Session {
                node: node.as_deref(),
                words: command,
                forwards: forward,
                has_shell: !no_shell,
            };
            match exec_query(&session, *all)? {
                Some(query) => {
                    run.show(async |c, s| exec(c, s, &query).await, summary::exec).await?
                }
                None => {
                    ssh::run(&run.context(), &run.connector.0, &run.spec, console, session).await?
                }
            }
        }
        Command::Shell(flags) if flags.end => {
            open().await?.show(end_shell_jobs, summary::shells_ended).await?
        }
        Command::Shell(flags) => {
            let run = open().await?;
            shell::run(&run.context(), &run.connector, &run.spec, flags, console).await?
        }
        Command::Web(flags) => {
            let run = open().await?;
            web::run(&run.context(), &run.spec, flags, console).await?
        }
        Command::Node(command) => on_nodes(open().await?, command).await?,
        Command::Users(Users::Audit) => open().await?.show(audit_users, summary::audit).await?,
        Command::Users(Users::Align { people, dry_run }) => {
            let run = open().await?;
            let report =
                run.perform(async |c, s| align_users(c, s, people, *dry_run).await).await?;
            run.finish(report, |it| summary::align(it, *dry_run))
        }
        Command::Snapshots(task) => snapshots::run(open().await?, task).await?,
        Command::RotateKey => open().await?.show(rotate_key, summary::rotate_key).await?,
        Command::Backup { file, encrypt, encrypt_to, no_encrypt } => {
            let run = open().await?;
            let encryption = match (encrypt, no_encrypt) {
                (_, true) => Encryption::None,
                (true, _) => with_configured_keys(&run, encrypt_to)?,
                _ if encrypt_to.is_empty() => Encryption::ToUsualKeys,
                _ => Encryption::To(encrypt_to.clone()),
            };
            let ending = if *no_encrypt { "" } else { ".age" };
            let usual =
                || format!("{}-{}.tar.gz{ending}", run.spec.name, journal::timestamp()).into();
            let path = file.clone().unwrap_or_else(usual);
            let report = run.perform(async |c, s| backup(c, s, &path, encryption).await).await?;
            run.finish(report, |it| summary::backup(it, &path, !no_encrypt))
        }
        Command::Restore { file: Some(file), identity, check: true } => {
            // A config only names one more key to try.
            let spec = config::load(global, global.backend, console).ok().and_then(|it| it.spec);
            let report = check_backup(file, identity, spec.as_ref(), console).await;
            console.finish(&report, summary::checked_backup)
        }
        Command::Restore { file: None, identity, check: true } => {
            let run = open().await?;
            run.show(
                async |c, s| check_newest_backup(c, s, identity).await,
                summary::checked_backup,
            )
            .await?
        }
        Command::Restore { file, identity, check: false } => {
            let (run, choice) =
                (open().await?, BackupChoice { path: file.as_deref(), identities: identity });
            run.show(async |c, s| restore(c, s, choice).await, |it| summary::up(it, global)).await?
        }
    })
}

async fn show_plan(
    run: Run<'_>,
    flags: &UpFlags,
    is_check: bool,
    is_verbose: bool,
) -> Result<u8, Exit> {
    let report = run.perform(async |c, s| plan(c, s, flags).await).await?;
    let is_pending = is_check && !report.changes.is_empty();
    let status = run.finish(report, |it| summary::plan(it, is_verbose));
    Ok(if status == 0 && is_pending { CHANGES_PENDING } else { status })
}

async fn show_logs(run: Run<'_>, query: &LogQuery, bundle: Option<&PathBuf>) -> Result<u8, Exit> {
    let mut report = run.perform(async |c, s| commands::logs::logs(c, s, query).await).await?;
    let Some((path, found)) = bundle.and_then(|path| Some((path, report.result.take()?))) else {
        return Ok(run.finish(report, summary::logs));
    };
    bundle::write(path, &found.logs, &journal::latest_files(&run.spec.name))?;
    Ok(run.finish(report, |_| summary::wrote(path, "Read it before you share it.")))
}

async fn on_nodes(run: Run<'_>, command: &Node) -> Result<u8, Exit> {
    let report = run.perform(async |c, s| match command {
        Node::Drain { nodes, reason } => {
            drain_nodes(c, s, &nodes.choice(), reason.as_deref()).await
        }
        Node::Resume { nodes } => resume_nodes(c, s, &nodes.choice()).await,
        Node::Reboot { nodes, job_flags } => {
            reboot_nodes(c, s, &nodes.choice(), job_flags.end_jobs).await
        }
        Node::Upgrade { nodes, job_flags } => {
            upgrade_nodes(c, s, &nodes.choice(), job_flags.end_jobs).await
        }
        Node::Forget { nodes, job_flags } => {
            forget_nodes(c, s, &nodes.choice(), job_flags.end_jobs).await
        }
    });
    let report = report.await?;
    let is_upgrade = matches!(command, Node::Upgrade { .. });
    Ok(run.finish(report, if is_upgrade { summary::upgrade } else { summary::nodes }))
}

/// For `backup --encrypt`.
fn with_configured_keys(run: &Run, named: &[Recipient]) -> Result<Encryption> {
    let configured = run.spec.backups.iter().flat_map(|it| &it.encrypt_to);
    let keys = Vec::from_iter(named.iter().chain(configured).cloned());
    if keys.is_empty() {
        let finding = Finding::error(Code::Usage, "the config has no `backups.encrypt_to`");
        return Err(finding.remedy("name a key, as in `--encrypt-to ~/.ssh/id_ed25519.pub`"));
    }
    Ok(Encryption::To(keys))
}

/// `ssh` on several nodes is `exec`.
fn exec_query(session: &ssh::Session, is_for_all: bool) -> Result<Option<ExecQuery>> {
    let mut query = ExecQuery { command: session.words.to_vec(), ..ExecQuery::default() };
    let Some(nodes) = session.node.filter(|it| it.contains(['[', ','])) else {
        return Ok(is_for_all.then_some(query));
    };
    query.nodes =
        Names::all(&[Names::parse(nodes).map_err(|why| Finding::error(Code::Usage, why))?]);
    if session.words.is_empty() || !session.forwards.is_empty() {
        let finding =
            Finding::error(Code::Usage, "a shell or a forwarded port needs exactly one node");
        return Err(finding.remedy("name one node, or give a command after `--`"));
    }
    Ok(Some(query))
}
