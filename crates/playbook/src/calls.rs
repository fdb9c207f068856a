//! The shell functions that belong to no one feature, and all those of a host.

pub use cluster_host::calls::*;

cluster_host::calls! {
    budget in "../shell/budget.sh" {
        show_clocks() -> "clocks";
        save_lease(boot, uptime, time);
        update_job(; words);
        replace_hold(job, begin);
        take_job_back(job, may_requeue);
        refuse_job(job, reason);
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
    job_cards in "../shell/job-cards.sh" needs [slurm] {}
    job_records in "../shell/job-records.sh" needs [slurm] {
        list_queue(fields; job) -> "queue";
        list_history(fields; options) -> "history";
        list_ended(fields, days, most) -> "history";
        show_output(user, path, most) or_exit;
        change_job(; command);
        show_viewer() -> "user" "level";
        show_uid() -> "uid";
    }
    logs in "../shell/logs.sh" {
        show_log_of(name, lines, kind; places);
        follow_log(name, lines, kind; places);
        await_hangup();
        show_secrets() -> "secrets";
        show_password(path, prefix);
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
}
