//! The end-to-end scenarios. Each drives the built binary against hosts of its own.

mod account;
mod accounting;
mod adoption;
mod aws;
mod aws_api;
mod aws_failures;
mod aws_kills;
mod backups;
mod budget;
mod capacity;
mod changes;
mod checks;
mod cli;
mod cloud_storage;
mod doctor;
mod drivers;
pub(crate) mod elastic;
mod evidence;
mod exec;
mod failures;
mod formats;
mod health;
mod hostile;
pub(crate) mod hybrid;
mod identity;
mod interruptions;
mod isolation;
mod jobs;
mod ldap;
mod lifecycle;
mod limits;
mod losses;
mod machines;
mod mail;
mod maintenance;
mod network;
mod new_account;
mod ownership;
mod people;
mod preflight;
mod prices;
pub(crate) mod real_aws;
mod recovery;
mod semester;
mod shell;
mod simulation;
mod site;
mod ssh;
mod storage;
mod transcripts;
mod upgrades;
mod usage;
mod web;
mod web_guards;

use std::{
    process::ExitCode,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use libtest_mimic::{Arguments, Trial};

use crate::bed::{Distro, Lab, Output, Root, python, wait_until};

/// The usual first entry of a config.
const HEAD: &str = "head, roles: [controller, compute]";

const SLOWEST_SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// In containers, on every system.
    Core,
    /// In containers.
    More,
    /// In containers, on the one system whose output it knows.
    Debian13,
    /// In containers, with JupyterLab from PyPI.
    Jupyter,
    /// In containers, with the checker of Prometheus.
    Promtool,
    /// In containers of both Debians at once.
    Mixed,
    /// With a simulated cloud that has no hosts.
    Api,
    /// With a simulated cloud of containers.
    Cloud,
    /// In VMs, of a lab or of a simulated cloud.
    Vm,
    /// As `Cloud`, but only on request.
    Slow,
    /// As `Slow`, with a container of Debian 12 too.
    SlowMixed,
    /// As `Slow`, with no other scenario beside it, since it measures times.
    SlowTimed,
    /// As `Vm`, but only on request.
    SlowVm,
    /// In containers of a Debian, with its real NVIDIA packages. Only on request.
    SlowDriver,
}

impl Kind {
    fn needs_vms(self) -> bool {
        matches!(self, Self::Vm | Self::SlowVm)
    }

    /// Emulation and measurements need the processors to themselves.
    fn runs_alone(self) -> bool {
        self.needs_vms() || self == Self::SlowTimed
    }
}

struct Scenario {
    name: &'static str,
    kind: Kind,
    run: fn(&Lab),
}

macro_rules! scenarios {
    ($($kind:ident $module:ident :: $name:ident),+ $(,)?) => {
        [$(Scenario { name: concat!(stringify!($module), "::", stringify!($name)), kind: Kind::$kind, run: $module::$name }),+]
    };
}

const SCENARIOS: &[Scenario] = &scenarios![
    Jupyter semester::a_lab_lives_by_the_two_pages,
    Core lifecycle::bare_hosts_run_gpu_jobs,
    Core lifecycle::second_up_and_plan_change_nothing,
    Core lifecycle::comes_back_after_a_power_cut,
    Core lifecycle::munge_key_stays_secret,
    Core lifecycle::down_takes_everything_back,
    Core jobs::gpu_and_mpi_jobs_run,
    Core jobs::new_defaults_spare_every_job,
    Core jobs::a_jobs_text_deceives_nobody,
    More jobs::efficiency_cores_are_used,
    More ownership::owners_and_modes_are_mended,
    More preflight::a_bare_host_is_left_bare,
    More preflight::mysql_is_never_removed,
    More preflight::containers_keep_their_gpus_or_are_named,
    More network::a_host_with_two_addresses,
    More network::doctor_tries_the_paths_between_nodes,
    More doctor::what_only_users_meet_is_named,
    Core failures::wrong_host_key_and_refused_login,
    Core failures::bad_config,
    Core failures::failed_apt,
    Core failures::bad_hosts_hold_nobody_up,
    More failures::rejected_setting_leaves_the_cluster_running,
    More failures::killed_run_is_finished_by_the_next,
    More failures::one_writer_and_a_busy_apt,
    More failures::blocked_port_is_not_success,
    More interruptions::a_run_is_cut_in_many_ways,
    Slow interruptions::every_step_in_turn,
    Slow interruptions::a_connection_falls_silent,
    More hostile::oversized_input_is_refused_in_bounded_memory,
    More hostile::a_node_can_not_reach_the_operator,
    More checks::all_are_reported_at_once,
    More checks::ids_of_later_hosts,
    More checks::other_clusters_are_left_alone,
    More checks::gpus_never_shrink_in_silence,
    Mixed checks::slurm_versions,
    Core machines::mixed_and_excluded_gpus,
    Core machines::separate_roles_and_site_settings,
    Core machines::logs_rotate,
    More machines::active_ufw,
    More machines::cloud_init_owns_the_hosts_file,
    More machines::nodes_named_apart_from_their_hosts,
    More changes::hosts_come_and_go_around_a_running_job,
    More changes::hosts_flag_removes_nothing,
    More changes::drift_is_mended_and_drains_are_kept,
    More changes::roles_change,
    Core changes::a_job_outlives_each_kind_of_change,
    More failures::rollback_removes_only_what_is_new,
    Core adoption::a_handmade_slurm_keeps_its_key_and_queue,
    More maintenance::nodes_are_drained_rebooted_and_forgotten,
    Api formats::tags_of_format_1_are_recognised,
    More formats::a_backup_of_format_1_is_restored,
    More backups::a_new_controller_gets_the_queue_and_history,
    More identity::a_second_admin_has_no_aliases,
    More identity::a_replacement_waits_for_the_job,
    More identity::clones_and_reinstalls_are_recognised,
    More identity::a_blank_controller_begins_no_new_cluster,
    More losses::a_starter_or_stale_file_stops,
    More losses::jobs_and_edits_are_counted,
    More losses::a_leaver_submits_under_no_account,
    More recovery::maintenance_fails_safely,
    More recovery::a_dead_controller_comes_back_from_any_laptop,
    Core health::a_node_drains_and_resumes_itself,
    More health::a_hung_driver_piles_nothing_up,
    Core health::status_shows_who_really_uses_a_card,
    More health::a_reboot_spares_an_interactive_job,
    SlowVm health::sessions_shares_and_the_kernel_log,
    More drivers::automatic_updates_leave_a_held_driver_alone,
    Debian13 drivers::a_bare_card_gets_its_driver,
    Debian13 drivers::ubuntu_gets_the_branch_for_its_card,
    More drivers::an_upgrade_loses_no_job,
    SlowDriver drivers::debians_real_driver_is_built,
    More doctor::each_fault_is_named,
    More evidence::logs_events_and_a_bundle,
    More evidence::watch_shows_who_holds_each_gpu,
    More ssh::key_types_and_agent,
    More ssh::passwords_without_a_terminal,
    More ssh::questions_on_a_terminal,
    More ssh::known_hosts_forms,
    More ssh::jump_hosts_and_config,
    More ssh::limits_of_sshd_and_the_operator,
    More ssh::mdns_names,
    More ssh::root_and_odd_shells,
    More ssh::silent_host_times_out,
    More cli::init_and_usage,
    More cli::describes_itself,
    More cli::import_gives_a_valid_config,
    More cli::terminal_output_and_shell,
    More transcripts::help_and_mistakes,
    Debian13 transcripts::life_of_a_lab,
    Api transcripts::plan_on_aws,
    More storage::nothing_is_mounted_over,
    Core people::listed_people_work_and_locked_ones_do_not,
    Core people::many_accounts_are_as_useradd_makes_them,
    More people::compute_login_needs_a_job,
    More people::differing_uids_are_named_and_aligned,
    More ldap::the_controller_serves_people,
    More ldap::an_outside_directory,
    More accounting::history_outlives_the_cluster,
    Api accounting::two_clusters_share_an_outside_database,
    More accounting::a_job_past_the_limit_waits,
    Core limits::what_could_never_start_is_refused,
    More usage::hours_agree_with_sacct,
    SlowTimed usage::a_long_history_and_a_long_queue,
    Core web::every_screen_and_action,
    More web::a_cut_connection_is_shown_and_mended,
    Slow web::instances_are_shown,
    SlowTimed web::a_large_cluster_in_ten_tabs,
    More web_guards::other_sites_and_users_are_kept_out,
    More web_guards::people_get_only_their_own_rights,
    Promtool web_guards::prometheus_gets_the_metrics,
    More exec::commands_and_ports,
    More exec::login_nodes_get_the_program,
    Core shell::a_job_outlives_its_connection,
    Core mail::owners_and_admins_are_told,
    SlowVm semester::the_starter_works_as_it_is,
    More site::hooks_run_when_they_change,
    More site::a_failed_hook_explains_itself,
    More site::a_hook_asks_for_a_reboot,
    Api site::content_behind_a_url_and_files,
    Slow site::all_of_it_on_aws,
    SlowVm people::homes_are_shared,
    Api aws_api::plan_only_reads,
    Api aws_api::instances_are_launched_as_asked,
    Api aws_api::what_is_borrowed_stays_as_it_was,
    Api aws_api::what_can_not_work_is_refused_first,
    Api aws_api::refusals_are_explained,
    Api aws_api::lost_replies_and_throttling,
    Cloud aws::from_an_empty_account_and_back,
    Slow aws::a_second_admin_needs_only_a_key,
    Slow aws::a_running_cluster_changes,
    Cloud elastic::a_job_brings_its_node,
    Slow elastic::no_room_and_lost_instances,
    Slow elastic::changes_spare_jobs,
    Slow elastic::one_nodes_trouble_stays_its_own,
    Api prices::plan_has_exact_sums,
    Api prices::a_missing_price_stops_only_a_budget,
    Cloud budget::jobs_wait_for_money,
    Slow budget::the_rows_add_up,
    Slow budget::nodes_end_at_the_limit_and_by_their_lease,
    Slow budget::nothing_resets_the_month,
    Cloud hybrid::a_lab_gains_a_cloud_and_loses_it,
    SlowMixed hybrid::what_can_not_work_is_named,
    Slow hybrid::a_job_outlives_short_outages,
    Slow hybrid::billing_ends_in_long_outages,
    Slow hybrid::kills_leave_one_gateway,
    Slow hybrid::a_student_works_on_a_cloud_gpu,
    SlowVm hybrid::a_share_crosses_the_link,
    Slow budget::hybrid_jobs_wait_for_money,
    Slow budget::hybrid_nodes_end_at_the_limit_and_by_their_lease,
    Slow budget::hybrid_nothing_resets_the_month,
    Api new_account::its_limits_are_met_or_explained,
    SlowVm new_account::the_starter_runs_a_job,
    Slow capacity::a_job_moves_to_another_zone,
    Api capacity::each_zone_has_what_its_nodes_need,
    Api capacity::what_aws_forbids_is_refused_first,
    Slow capacity::a_block_has_its_window,
    Slow capacity::spot_nodes_warn_and_end_themselves,
    Slow cloud_storage::lustre_is_made_last_and_kept,
    Slow cloud_storage::lustre_and_growth_survive_a_kill_at_each_call,
    Api cloud_storage::lustre_that_can_not_be_mounted_is_refused,
    Slow cloud_storage::login_nodes_scratch_and_growth,
    Slow elastic::failed_set_ups_pause_the_group,
    Slow elastic::a_hundred_at_once,
    Api aws_failures::all_findings_come_in_one_pass,
    Slow aws_failures::rollback_leaves_an_empty_account,
    Cloud aws_kills::every_run_is_killed,
    Slow upgrades::a_running_lab_loses_nothing,
    Slow upgrades::a_running_aws_cluster_loses_nothing,
    Slow aws_kills::each_call_in_turn,
    Api simulation::api_is_strict,
    Api simulation::faults_and_kills,
    Cloud simulation::containers_follow_the_api,
    Vm isolation::jobs_are_confined,
    SlowVm jobs::gpu_and_mpi_jobs_run_confined,
    SlowVm doctor::a_stale_mount,
    SlowVm storage::lab_shares_outlive_reboots,
    SlowVm storage::disks_homes_and_other_servers,
    SlowVm elastic::shares_reach_a_new_node,
    SlowVm storage::the_aws_example,
    SlowVm simulation::vms_have_disks_and_efs,
    SlowVm simulation::lab_vms_take_disks,
];

#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Run only the scenarios whose names contain one of these
    filters: Vec<String>,
    /// Run every scenario on these systems [default: all on debian13, the core ones on debian12]
    #[arg(long, value_delimiter = ',')]
    distro: Vec<Distro>,
    /// Also run the slow scenarios, which otherwise run only when a filter names them
    #[arg(long)]
    all: bool,
    /// Leave out the scenarios that need virtual machines
    #[arg(long)]
    no_vm: bool,
    /// Run only the example on your AWS account. This costs money
    #[arg(long, exclusive = true)]
    pub(crate) real_aws: bool,
    /// Only print the names
    #[arg(long)]
    pub(crate) list: bool,
    /// How many scenarios run at once
    #[arg(long, default_value_t = 4)]
    jobs: usize,
}

impl Selection {
    fn chosen(&self) -> Vec<(String, Distro, &'static Scenario)> {
        let usual = [Distro::Debian13, Distro::Debian12];
        let distros = if self.distro.is_empty() { &usual } else { self.distro.as_slice() };
        let pairs = distros
            .iter()
            .flat_map(|distro| SCENARIOS.iter().map(move |scenario| (*distro, scenario)));
        let wanted = pairs.filter(|(distro, scenario)| match scenario.kind {
            Kind::Core => true,
            kind if kind.needs_vms() && self.no_vm => false,
            Kind::SlowDriver if *distro == Distro::Ubuntu2404 => false,
            Kind::Slow | Kind::SlowMixed | Kind::SlowTimed | Kind::SlowVm | Kind::SlowDriver
                if !self.all && self.filters.is_empty() =>
            {
                false
            }
            Kind::Debian13 | Kind::Mixed | Kind::SlowMixed => *distro == Distro::Debian13,
            _ => !self.distro.is_empty() || *distro == Distro::Debian13,
        });
        let named = wanted.map(|(distro, scenario)| {
            (format!("{}::{}", distro.name(), scenario.name), distro, scenario)
        });
        named
            .filter(|(name, ..)| {
                self.filters.is_empty() || self.filters.iter().any(|part| name.contains(part))
            })
            .collect()
    }

    pub(crate) fn prepare_images(&self) -> anyhow::Result<()> {
        let chosen = self.chosen();
        anyhow::ensure!(!chosen.is_empty(), "no scenario has such a name; `--list` shows them");
        for (_, distro, scenario) in chosen {
            distro.prepare_installed_image()?;
            match scenario.kind {
                Kind::Mixed => Distro::Debian12.prepare_image()?,
                Kind::SlowMixed => {
                    Distro::Debian12.prepare_image().and(distro.prepare_cloud_image())?
                }
                Kind::Jupyter => distro.prepare_wheels()?,
                Kind::Promtool => distro.prepare_promtool()?,
                Kind::SlowDriver => distro.prepare_driver_archive()?,
                Kind::Cloud | Kind::Slow | Kind::SlowTimed => distro.prepare_cloud_image()?,
                Kind::Vm | Kind::SlowVm => distro.prepare_vm_image()?,
                Kind::Core | Kind::More | Kind::Debian13 | Kind::Api => {}
            }
            if !matches!(
                scenario.kind,
                Kind::Core
                    | Kind::More
                    | Kind::Debian13
                    | Kind::Mixed
                    | Kind::Promtool
                    | Kind::SlowDriver
            ) {
                python("cloud")?;
            }
        }
        Ok(())
    }

    pub(crate) fn run(&self) -> ExitCode {
        let (alone, together): (Vec<_>, Vec<_>) =
            self.chosen().into_iter().partition(|(.., s)| s.kind.runs_alone());
        let (mut failed, times) = (false, Arc::new(Mutex::new(Vec::new())));
        for (group, jobs) in
            [(together, self.jobs), (alone, 1)].into_iter().filter(|(group, _)| !group.is_empty())
        {
            let trials = group.into_iter().map(|(name, distro, scenario)| {
                let (label, times) = (name.clone(), times.clone());
                Trial::test(name, move || {
                    let start = Instant::now();
                    (scenario.run)(&Lab::new(distro));
                    times.lock().unwrap().push((start.elapsed(), label));
                    Ok(())
                })
            });
            let arguments =
                Arguments { list: self.list, test_threads: Some(jobs), ..Arguments::default() };
            failed |= libtest_mimic::run(&arguments, trials.collect()).has_failed();
        }
        print_slowest(&mut times.lock().unwrap());
        if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

fn print_slowest(times: &mut [(Duration, String)]) {
    times.sort();
    for (time, name) in times.iter().rev().take(SLOWEST_SHOWN) {
        println!("{:>4} s  {name}", time.as_secs());
    }
}

/// Submits a job that runs on `node` until [`end_job`], and waits until it runs.
#[track_caller]
fn start_job(head: &Root, node: &Root) -> String {
    let script =
        "touch /tmp/started; until [ -e /tmp/finish ]; do sleep 0.1; done; touch /tmp/finished";
    let name = node.sh(
        "sed -n 's/.* -N \\(.*\\)\"/\\1/p' /etc/slurm/cluster-slurmd.env 2>/dev/null || hostname",
    );
    let id = head.as_user(&format!(
        "sbatch --parsable --no-requeue -o /dev/null -w {name} --wrap '{script}'"
    ));
    wait_until("the job runs", || node.test("[ -e /tmp/started ]"));
    id
}

/// Lets the job end, and asserts that it ran through.
#[track_caller]
fn end_job(head: &Root, node: &Root, id: &str) {
    node.sh("touch /tmp/finish");
    await_completion(head, id);
    node.sh("rm /tmp/started /tmp/finish /tmp/finished");
}

#[track_caller]
fn await_completion(head: &Root, id: &str) {
    wait_until("the job has ended", || {
        let queue = head.run(&format!("squeue -h -j {id}"));
        queue.status == Some(0) && queue.stdout.is_empty()
    });
    head.run(&format!("scontrol show job {id}")).says("JobState=COMPLETED").says("Restarts=0");
}

/// Starts `cluster --json` in the lab's home, and returns once it waits for a job.
#[track_caller]
fn start_waiting(
    lab: &Lab,
    command: impl Fn(&str) -> std::process::Command,
    arguments: &str,
) -> std::process::Child {
    lab.write("log", "");
    let mut run =
        Output::start(&mut command(&format!("exec cluster --json {arguments} 2>log")), "");
    wait_until("it waits for the job", || {
        assert!(run.try_wait().unwrap().is_none(), "it ended:\n{}", lab.read("log"));
        lab.read("log").contains("waiting-for-jobs")
    });
    run
}
