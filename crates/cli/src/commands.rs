//! Wires each command to a provider, the SSH transport and the console.

use std::sync::Arc;

use cluster_core::{
    model::finding::{Code, Finding, Policy, Result},
    sites::provider::{Data, Provider},
    spec::{Backend, Region, Spec},
};
use cluster_onprem_ssh::{OnController, Passwords, SshConnector};
use cluster_ops::{
    commands::{self, config::ConfigQuery, cost::CostQuery, exec::ExecQuery, usage::UsageQuery},
    session::{
        context::Context,
        logs::LogQuery,
        report::{Outcome, Report},
    },
};

use crate::{
    args::{Args, Command, DEFAULT_CONFIG, Global, Names, Node, Users},
    backend, bundle, config,
    fetch::Downloads,
    init,
    journal::{self, Journal},
    manual, metrics,
    output::{Console, Screen, Summary},
    run_log, shell, ssh, steward, web,
};

const CHANGES_PENDING: u8 = 3;
const USUAL_LOG_LINES: u32 = 20;

/// Returns the exit status.
pub(crate) async fn run(args: Args, console: &Console) -> u8 {
    let Args { command, global } = &args;
    let outcome = match command {
        Command::Init => {
            init::write(global).map(|()| console.finish(&Report::default(), Summary::Init(global)))
        }
        Command::List { region } => list(region.as_ref(), global, console).await,
        Command::Steward(task) => Ok(steward::run(task, console).await),
        Command::Schema => Ok(console.finish_with(&cluster_core::spec::schema())),
        Command::Completions { shell } => {
            Ok(console.finish_with_text(&manual::completions(*shell)))
        }
        Command::Man { into } => {
            manual::man(into.as_deref()).map(|text| console.finish_with_text(&text))
        }
        Command::Reference { page } => Ok(console.finish_with_text(&manual::reference(*page))),
        Command::Import { file } => config::import(file, console),
        Command::IamPolicy { controller, boundary } => {
            iam_policy(*controller, *boundary, global, console).await
        }
        Command::Restore { file: Some(file), identity, check: true } => {
            // A config only names one more key to try.
            let spec = config::load(global, global.backend, console).ok().and_then(|it| it.spec);
            let report =
                commands::restore::check::check_backup(file, identity, spec.as_ref(), console)
                    .await;
            Ok(console.finish(&report, checked(&report)))
        }
        _ => with_config(command, global, console).await,
    };
    outcome.unwrap_or_else(|finding| console.fail(finding))
}

/// For the commands that can do without a config. `None` if there is none for AWS.
fn aws_spec(global: &Global, console: &Console) -> Result<Option<Spec>> {
    if global.config.is_none() && !global.config_path().exists() {
        return Ok(None);
    }
    if let Some(spec) = config::load(global, global.backend, console)?.spec.filter(Spec::is_hybrid)
    {
        return Ok(Some(spec));
    }
    let loaded = config::load(global, Some(Backend::Aws), console)?;
    match loaded.findings.into_iter().find(Finding::is_error) {
        Some(_) if config::load(global, None, console)?.spec.is_some_and(|s| s.aws.is_none()) => {
            Ok(None)
        }
        Some(finding) => Err(finding),
        None => Ok(loaded.spec),
    }
}

async fn iam_policy(
    is_controllers: bool,
    is_boundary: bool,
    global: &Global,
    console: &Console,
) -> Result<u8> {
    let spec = aws_spec(global, console)?;
    let (policy, notes) = match is_controllers {
        true => backend::controller_policy(spec.as_ref()).await?,
        false => backend::iam_policy(spec.as_ref(), is_boundary).await?,
    };
    for note in notes {
        console.note(&note);
    }
    Ok(console.finish_with(&policy))
}

async fn list(region: Option<&Region>, global: &Global, console: &Console) -> Result<u8> {
    let region = match region {
        Some(region) => Some(region.clone()),
        None => aws_spec(global, console)?.and_then(|spec| Some(spec.aws?.region)),
    };
    let mut report = Report::default();
    report.clusters = Some(backend::list(region.as_ref()).await?);
    Ok(console.finish(&report, Summary::List))
}

async fn with_config(command: &Command, global: &Global, console: &Console) -> Result<u8> {
    let policy = command.policy();
    let loaded = match command.is_for_everyone() {
        true => config::load_for_anyone(global, console)?,
        false => config::load(global, global.backend, console)?,
    };
    let early = Report::of(loaded.findings, &policy);
    let Some(spec) = loaded.spec.filter(|_| early.outcome == Outcome::Done) else {
        return Ok(console.finish(&early, Summary::Nothing));
    };
    if let Command::Validate(_) = command {
        let report = Report::of(
            [early.findings, commands::validate::validate(&spec).await].concat(),
            &policy,
        );
        let summary =
            if report.outcome == Outcome::Done { Summary::Valid(&spec) } else { Summary::Nothing };
        return Ok(console.finish(&report, summary));
    }
    early.findings.iter().for_each(|finding| console.show_finding(finding));

    if let Command::Events { run, list } = command {
        return Ok(
            console.finish_with_runs(&journal::read(&spec.name, run.as_deref(), *list)?, *list)
        );
    }
    let journal = command.logged_as().and_then(|command| Journal::begin(&spec.name, command));
    let log = run_log::start(journal.as_ref(), global.verbose);
    journal.into_iter().for_each(|journal| console.set_journal(journal));
    let connector = OnController(SshConnector::new(
        spec.ssh.connection.clone(),
        passwords(global, console).await?,
        Arc::new(console.clone()),
    )?);
    let (provider, cloud) = backend::providers(&spec, console).await?;
    let downloads = Downloads { region: spec.aws.as_ref().map(|aws| aws.region.clone()) };
    let mut context = context(&*provider, &connector, console, policy);
    context.fetcher = Some(&downloads);
    context.clouds = Some(console);
    context.other_sites.extend(cloud.as_deref());
    (context.options, context.file) = (command.options(), console.config_file());
    if let Command::Backup { encrypt: true, .. } = command {
        context.options.encrypt_to.extend(spec.backups.iter().flat_map(|it| it.encrypt_to.clone()));
        if context.options.encrypt_to.is_empty() {
            let finding = Finding::error(Code::Usage, "the config has no `backups.encrypt_to`");
            return Err(finding.remedy("name a key, as in `--encrypt-to ~/.ssh/id_ed25519.pub`"));
        }
    }
    match command {
        Command::Ssh { node, forward, no_shell, command: words, .. }
            if exec_query(command)?.is_none() =>
        {
            let session = ssh::Session {
                node: node.as_deref(),
                words,
                forwards: forward,
                has_shell: !no_shell,
            };
            return ssh::run(&context, &connector.0, &spec, console, session).await;
        }
        Command::Shell(flags) if !flags.end => {
            return shell::run(&context, &connector, &spec, flags, console).await;
        }
        Command::Web(flags) => return web::run(&context, &spec, flags, console).await,
        _ => {}
    }

    let (mut report, summary) = tokio::select! {
        done = on_hosts(command, global, &context, &spec) => done?,
        _ = tokio::signal::ctrl_c() => {
            if command.is_endless() {
                return Ok(0);
            }
            let finding = Finding::error(Code::Interrupted, "interrupted");
            if exec_query(command)?.is_some() {
                return Err(finding.remedy("the command may still be running on the nodes"));
            }
            let bill = if spec.aws.is_some() { "; what exists on AWS is billed until `cluster down`" } else { "" };
            return Err(finding.remedy(format!("run the command again to continue from here{bill}")));
        }
    };
    report.findings.splice(..0, early.findings);
    let status = console.finish(&report, summary);
    if let Some(path) = log.filter(|_| report.outcome == Outcome::Failed) {
        console.note(&format!("This run's log is {}", path.display()));
    }
    let pending =
        matches!(command, Command::Plan { check: true, .. }) && !report.changes.is_empty();
    Ok(if status == 0 && pending { CHANGES_PENDING } else { status })
}

async fn on_hosts<'g>(
    command: &Command,
    global: &'g Global,
    context: &Context<'_>,
    spec: &Spec,
) -> Result<(Report, Summary<'g>)> {
    if command.is_endless() && global.json {
        return Err(Finding::error(
            Code::Usage,
            "`--json` prints one document at the end, so it can't be used with `--watch` or `--follow`",
        ));
    }
    if let Some(query) = exec_query(command)? {
        return Ok((commands::exec::exec(context, spec, &query).await, Summary::Exec));
    }
    Ok(match command {
        Command::Shell(_) => {
            (commands::shell::end_shell_jobs(context, spec).await, Summary::ShellsEnded)
        }
        Command::Usage { since, until, by, csv } => {
            let mut query = UsageQuery::default();
            (query.since, query.until, query.by) = (since.clone(), until.clone(), *by);
            (
                commands::usage::usage(context, spec, &query).await,
                Summary::Usage { by: *by, csv: *csv },
            )
        }
        Command::Cost { month, by } => {
            let mut query = CostQuery::default();
            (query.month, query.by) = (*month, *by);
            (commands::cost::cost(context, spec, &query).await, Summary::Cost)
        }
        Command::Metrics { into } => {
            let mut report = commands::status::status(context, spec).await;
            // A timer would log each warning every minute.
            report.findings.retain(Finding::is_error);
            let text = metrics::text(&report)?;
            match into {
                Some(path) => metrics::write(path, &text).map(|()| (report, Summary::Nothing))?,
                None => (report, Summary::Text(text)),
            }
        }
        Command::Up { dry_run: false, .. } => {
            (commands::up::up(context, spec).await, Summary::Up(global))
        }
        Command::Plan { .. } | Command::Up { .. } => (
            commands::plan::plan(context, spec).await,
            Summary::Plan { verbose: global.verbose > 0 },
        ),
        Command::Down { delete_data } => {
            let data = if *delete_data { Data::Delete } else { Data::Keep };
            (commands::down::down(context, spec, data).await, Summary::Down(spec.backend()))
        }
        Command::Users(Users::Audit) => {
            (commands::users::audit_users(context, spec).await, Summary::Audit)
        }
        Command::Users(Users::Align { people, dry_run }) => (
            commands::users::align_users(context, spec, people, *dry_run).await,
            Summary::Align { dry_run: *dry_run },
        ),
        Command::Stop => (commands::power::stop(context, spec).await, Summary::Stop),
        Command::Start => {
            (commands::power::start(context, spec).await, Summary::Status { all: false })
        }
        Command::Config { revision, list, into } => {
            let mut query = ConfigQuery::default();
            (query.revision, query.list, query.into) = (*revision, *list, into.clone());
            let report = commands::config::config(context, spec, &query).await;
            match into.as_ref().filter(|_| report.outcome == Outcome::Done) {
                Some(directory) => (
                    report,
                    Summary::Wrote(
                        directory.join(DEFAULT_CONFIG),
                        "Keep it under version control.",
                    ),
                ),
                None => (report, Summary::Config),
            }
        }
        Command::Doctor(_) => (commands::doctor::doctor(context, spec).await, Summary::Doctor),
        Command::Logs { nodes, service, lines, follow, bundle, .. } => {
            let mut query =
                if bundle.is_some() { LogQuery::for_bundle() } else { LogQuery::default() };
            (query.nodes, query.follow) = (Names::all(nodes), *follow);
            query.lines = lines.unwrap_or(query.lines.max(USUAL_LOG_LINES));
            if !service.is_empty() {
                query.services.clone_from(service);
            }
            let mut report = commands::logs::logs(context, spec, &query).await;
            match bundle.as_ref().and_then(|path| Some((path, report.logs.take()?))) {
                Some((path, logs)) => {
                    bundle::write(path, &logs, &journal::latest_files(&spec.name))?;
                    (report, Summary::Wrote(path.clone(), "Read it before you share it."))
                }
                None => (report, Summary::Logs),
            }
        }
        Command::Node(command @ Node::Upgrade { .. }) => {
            (on_nodes(command, context, spec).await, Summary::Upgrade)
        }
        Command::Node(command) => (on_nodes(command, context, spec).await, Summary::Nodes),
        Command::Backup { file, no_encrypt, .. } => {
            let (ending, caution) = match no_encrypt {
                true => ("", "It holds the munge key, so guard it as you would root's password."),
                false => {
                    (".age", "It is encrypted. If you lose the private keys, you can't open it.")
                }
            };
            let usual = || format!("{}-{}.tar.gz{ending}", spec.name, journal::timestamp()).into();
            let path = file.clone().unwrap_or_else(usual);
            let report = commands::backup::backup(context, spec, &path).await;
            let summary = if report.outcome == Outcome::Done {
                Summary::Wrote(path, caution)
            } else {
                Summary::Nothing
            };
            (report, summary)
        }
        Command::Restore { check: true, .. } => {
            let report = commands::restore::check::check_newest_backup(context, spec).await;
            let summary = checked(&report);
            (report, summary)
        }
        Command::Restore { file: Some(file), .. } => {
            (commands::restore::restore(context, spec, file).await, Summary::Up(global))
        }
        Command::Restore { .. } => {
            (commands::restore::restore_newest(context, spec).await, Summary::Up(global))
        }
        Command::RotateKey => {
            (commands::rotate_key::rotate_key(context, spec).await, Summary::Rotated)
        }
        Command::Status { watch: true, .. } => {
            let mut screen = Screen::default();
            (
                commands::status::watch(context, spec, |report| screen.show(report)).await,
                Summary::Nothing,
            )
        }
        _ => (
            commands::status::status(context, spec).await,
            Summary::Status { all: matches!(command, Command::Status { all: true, .. }) },
        ),
    })
}

fn checked(report: &Report) -> Summary<'static> {
    match report.outcome {
        Outcome::Done => {
            Summary::Text("The backup opens and is whole. Nothing was changed.\n".into())
        }
        _ => Summary::Nothing,
    }
}

/// `ssh` on several nodes is `exec` too.
fn exec_query(command: &Command) -> Result<Option<ExecQuery>> {
    let mut query = ExecQuery::default();
    match command {
        Command::Exec { nodes, sudo, timeout, command, .. } => {
            (query.nodes, query.sudo, query.timeout, query.command) =
                (Names::all(nodes), *sudo, *timeout, command.clone());
        }
        Command::Ssh { all: true, command, .. } => query.command.clone_from(command),
        Command::Ssh { node: Some(nodes), forward, command, .. } if nodes.contains(['[', ',']) => {
            let names = Names::parse(nodes).map_err(|why| Finding::error(Code::Usage, why))?;
            if command.is_empty() || !forward.is_empty() {
                let finding = Finding::error(
                    Code::Usage,
                    "a shell or a forwarded port needs exactly one node",
                );
                return Err(finding.remedy("name one node, or give a command after `--`"));
            }
            (query.nodes, query.command) = (Names::all(&[names]), command.clone());
        }
        _ => return Ok(None),
    }
    Ok(Some(query))
}

async fn on_nodes(command: &Node, context: &Context<'_>, spec: &Spec) -> Report {
    match command {
        Node::Drain { nodes, reason } => {
            commands::drain::drain_nodes(
                context,
                spec,
                &Names::all(&nodes.names),
                reason.as_deref(),
            )
            .await
        }
        Node::Resume { nodes } => {
            commands::drain::resume_nodes(context, spec, &Names::all(&nodes.names)).await
        }
        Node::Reboot { nodes, .. } => {
            commands::reboot::reboot_nodes(context, spec, &Names::all(&nodes.names)).await
        }
        Node::Upgrade { nodes, .. } => {
            commands::upgrade::upgrade_nodes(context, spec, &Names::all(&nodes.names)).await
        }
        Node::Forget { nodes, .. } => {
            commands::forget::forget_nodes(context, spec, &Names::all(&nodes.names)).await
        }
    }
}

fn context<'a>(
    provider: &'a dyn Provider,
    connector: &'a OnController,
    console: &'a Console,
    policy: Policy,
) -> Context<'a> {
    let mut context = Context::new(provider, connector, console);
    let user = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| "someone".into());
    context.who = format!("{user} on {}", rustix::system::uname().nodename().to_string_lossy());
    (context.policy, context.own_program) = (policy, std::env::current_exe().ok());
    context
}

async fn passwords(global: &Global, console: &Console) -> Result<Passwords> {
    let mut passwords = Passwords::default();
    if global.ask_password {
        passwords.login = Some(console.read_password("SSH password").await?);
    }
    if global.ask_sudo_password {
        passwords.sudo = Some(console.read_password("sudo password").await?);
    }
    Ok(passwords)
}
