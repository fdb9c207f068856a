//! The shell functions that talk to Slurm, and all those of a host.

pub use cluster_host::calls::*;

cluster_host::calls! {
    alert_urls in "../shell/alert-urls.sh" {}
    alerts in "../shell/alerts.sh" needs [outbox, mail, alert_urls] {
        do_task(cluster);
    }
    backup in "../shell/backup.sh" needs [batch, services] {
        make_backup(format, state);
        show_backup(path);
    }
    budget in "../shell/budget.sh" {
        show_clocks() -> "clocks";
        save_lease(boot, uptime, time);
        update_job(; words);
        replace_hold(job, begin);
        take_job_back(job, may_requeue);
        refuse_job(job, reason);
    }
    cloud_storage in "../shell/cloud-storage.sh" needs [disks] {
        grow_volume(path, gib);
        mount_scratch(path, model);
        unmount_scratch();
        install_lustre_client();
    }
    doctor_outbox in "../shell/doctor-outbox.sh" {
        check_outbox();
    }
    gpu_history in "../shell/gpu-history.sh" needs [slurm] {
        record_gpu_history();
        show_job_cards(job);
        show_samples(since, until, most; nodes);
    }
    health_gpus in "../shell/health-gpus.sh" needs [health] {
        check_xids(; cards);
        look_at_driver();
        look_at_card(index, uuid, address);
        look_at_processes();
        look_at_updates(program);
        publish_samples();
    }
    health in "../shell/health.sh" needs [disks] {
        begin_pass(node, controller);
        check_disk(kind, path);
        report_health();
    }
    held_updates in "../shell/held-updates.sh" {
        held_updates(pattern);
        show_held_updates(pattern) -> "held-updates";
        show_exposed_driver(pattern);
    }
    history in "../shell/history.sh" needs [job_records] {
        serve_history(fields);
    }
    inspect in "../shell/inspect.sh" {
        use_authorities();
        use_own_database(socket) or_exit;
        use_database(host, port, user, tls) or_exit;
        add_database(name, cluster, state);
        inspect_database(name, cluster, state) or_exit;
        inspect_directory(base, bind_dn, filter, key; uris) or_exit;
        use_stored_password();
    }
    job_records in "../shell/job-records.sh" needs [slurm] {
        list_queue(fields; job) -> "queue";
        list_history(fields; options) -> "history";
        list_ended(fields, days, most) -> "history";
        show_output(user, path, most) or_exit;
        change_job(; command);
        show_viewer() -> "user" "level";
        show_uid() -> "uid";
    }
    lost_jobs in "../shell/lost-jobs.sh" {
        mend_lost_jobs();
        show_lost_jobs(node) -> "lost-jobs";
    }
    mail in "../shell/mail.sh" needs [outbox] {
        use_mail(sender; admins);
        use_address(; addresses);
    }
    mend_history in "../shell/mend-history.sh" needs [inspect] {
        note_jobs() or_exit;
        use_history(database, cluster) or_exit;
        end_lost_jobs();
        end_restored_jobs(state);
        give_jobs_to_owners(; account);
    }
    outbox in "../shell/outbox.sh" needs [alert_urls, mail] {}
    scheduled_backup in "../shell/scheduled-backup.sh" needs [backup] {
        take_backup(format, state, cluster, id, keep; keys);
        copy_backup(address, port);
        receive_backup(keep);
    }
    slurm in "../shell/slurm.sh" needs [disks] {
        require_controller() or_exit;
        require_node() or_exit;
        show_nodes() -> "nodes";
        show_jobs();
        show_gpu_requests() -> "gpu-requests";
        show_spending_summary();
        describe_jobs(option);
        resume_nodes(nodes);
        drain_nodes(nodes, reason);
        set_nodes_down(nodes, reason);
        power_down(nodes);
        power_down_when_idle(nodes);
        close_partitions(; partitions);
        describe_jobs_on_gpu_nodes();
        reboot_host();
        show_time() -> "now";
        show_interactive_jobs(host) -> "interactive";
        check_health();
        show_boot() or_exit;
        restart_slurmd();
        await_service(unit);
        cancel_jobs();
        hold_jobs_of(; uids) -> "held";
        cancel_some(; jobs);
        cancel_and_wait(; jobs);
        make_credential() -> "credential";
        check_credential(label, credential);
        require_credential(credential);
        show_log(daemon) -> "log";
        show_shares(; paths);
        show_busy_uids() -> "processes" "job-owners";
    }
    spot_notice in "../shell/spot-notice.sh" {
        warn_jobs(node, reason);
    }
    traffic in "../shell/traffic.sh" {
        count_traffic(rules);
        stop_counting();
        show_traffic(digest, networks);
        set_limit(counter, channel, limit);
    }
    windows in "../shell/windows.sh" {
        forget_windows();
        keep_window(group, nodes, start, end);
    }
}
