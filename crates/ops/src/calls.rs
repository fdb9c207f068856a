//! The shell functions that only commands call, and all those of the playbook.

pub use cluster_playbook::{
    calls::*,
    features::{
        backups::calls::*, driver::calls::*, gpu_history::calls::*, health::calls::*,
        link::calls::*, snapshots::calls::*, traffic::calls::*,
    },
};

cluster_host::calls! {
    adopt in "../shell/adopt.sh" needs [services] {
        move_waiting_jobs(; partitions);
        move_jobs_back();
        copy_slurm(; state) -> "copy";
        retire_slurm(copy; states);
        reinstate_slurm(copy);
    }
    after_restore in "../shell/after-restore.sh" {
        settle_queue(state);
    }
    arrival in "../shell/arrival.sh" needs [disks, files, mounts, services] {
        await_first_boot();
        stage_host_key(launch_key) -> "key";
        switch_host_key();
        mount_data_disk(serial, is_new, uuid, path);
        keep_on_data_disk(path);
        await_shares(; paths);
    }
    bystanders in "../shell/bystanders.sh" needs [disks] {
        show_gpu_containers();
        show_logins() -> "admin" "logins";
        show_reboot_blockers() -> "inhibitors";
    }
    claims in "../shell/claims.sh" needs [lock] {
        hold_claim(holder, seconds; nodes);
        show_claims(; nodes);
        release_claim(node);
        show_lock_holder();
    }
    doctor_paths in "../shell/doctor-paths.sh" {
        start_echo(name, address, port);
        stop_echoes(; ports);
        show_mtu(interface) -> "mtu";
        try_paths(; words) -> "paths";
    }
    doctor_users in "../shell/doctor-users.sh" needs [slurm] {
        try_scratch();
        try_slurm_commands();
        try_gpus(; devices);
        try_people(; names);
        show_names(; names) -> "names";
    }
    doctor in "../shell/doctor.sh" needs [disks, services] {
        check_services(; units) -> "unfinished";
        renew_health();
        try_credential() -> "credential";
        check_files() -> "key" "edited";
        check_mounts();
        check_disks(; paths) -> "disks";
        check_pitfalls() -> "munge-versions" "docker-users" "shared-memory" "pitfalls";
    }
    exec in "../shell/exec.sh" {
        run_command(; words);
    }
    lock in "../shell/lock.sh" {
        hold_lock(holder, seconds);
    }
    restore_survey in "../shell/restore-survey.sh" {
        survey_controller() -> "directory-made";
        survey_node(homes, seconds) -> "name" "munge-key" "homes" "locked";
        ping_controller(; addresses);
        try_port(address, port);
        show_controller_role() -> "boot";
        show_restored_jobs(state);
    }
    restore in "../shell/restore.sh" needs [backup, batch, files, services] {
        list_backups() -> "backups";
        unpack_backup(size) -> "ready";
        show_last_job_id(state) -> "last-job-id";
        show_next_job_id() -> "next-job-id";
        discard_backup();
        stage_data(name, path, owner);
        save_program(path);
        save_evidence(state);
        replace_staged(name);
        save_people_copy();
        begin_restore(; units);
        keep_node_state(state);
        place_data(path);
        commit_restore();
        take_restore_back(; asides);
        place_key(name, path, unit);
    }
    scheduling in "../shell/scheduling.sh" needs [slurm] {
        show_partitions() -> "partitions" "job-defaults";
        show_obstacles() -> "node-states" "waiting";
    }
    shell_login in "../shell/shell-login.sh" {
        show_own_jobs() -> "jobs";
        show_own_partitions() -> "partitions";
        submit_job(script; options) -> "submitted";
        show_job(job) -> "now" "job";
        await_end(job, seconds);
        end_jobs(; jobs);
        end_step(job, name);
        in_job(; step);
        open_service(; step) -> "service";
    }
    shell_result in "../shell/shell-result.sh" needs [shell_login] {
        keep_streams(name);
        in_job_for_good(; step);
        keep_screen(job, name) or_exit;
        show_result(; name_and_offsets);
        forget_result(name);
    }
    spending in "../shell/spending.sh" needs [files] {
        show_spending() -> "now";
        show_month(month);
        save_spending(name);
        note_switching_off(command);
        mark_spending_restored();
        run_meter();
    }
    steward in "../shell/steward.sh" {
        clean_for_image();
        show_new_logs();
        mark_logs_shipped();
        start_resume(starter, nodes);
    }
    take_back in "../shell/take-back.sh" needs [batch, files, services] {
        keep_slurm_config();
        show_kept_config();
        keep_copy(path);
        take_copy_back(path);
        take_slurm_config_back();
    }
    try_addresses in "../shell/try-addresses.sh" {
        show_host_keys(; addresses_and_ports) -> "keys";
    }
    upgrade in "../shell/upgrade.sh" needs [kernels, packages, services] {
        show_slurm_version() -> "slurm-version";
        update_lists() -> "update-errors";
        list_updates(slurm, kept_back) -> "upgrade-trial" "slurm-packages" "slurm-offered";
        try_packages(; names) or_exit;
        install_first(removed; names);
        upgrade_packages(slurm, driver, kept_back);
        upgrade_slurm();
    }
    usage in "../shell/usage.sh" needs [job_records] {
        show_today() -> "today";
        show_seconds(instant) -> "seconds";
        sum_usage(since, until, group) -> "period";
    }
    verify in "../shell/verify.sh" needs [slurm] {
        try_jobs(script; nodes);
    }
}
