//! The shell functions with which any host is read and changed.

crate::calls! {
    accounts in "../shell/accounts.sh" {
        ensure_account(name, id; directories);
    }
    batch in "../shell/batch.sh" needs [files, program] {
        begin_batch();
        lock_host();
        step(number);
        mark_restart(; units);
        save_state(name);
        save_urls();
        save_source(digest);
        save_revisions(; digests);
        forget_host(; leftovers);
        forget_record();
        allow_peer(address);
        forget_peer(address);
    }
    common in "../shell/common.sh" {
        show_state(name);
        show_source(digest) -> "source";
        show_record();
        use_content(base64);
    }
    disks in "../shell/disks.sh" {}
    files in "../shell/files.sh" needs [disks, services] {
        write_file(path, owner, mode);
        manage_file(path, owner, mode);
        manage_files(directory, owner, mode; names_and_texts);
        keep_edited(path);
        edit_file(path, digest);
        ensure_secret(path) -> "secret";
        stage_secret(path, owner);
        switch_secret(path);
        discard_secret(path);
        check_slurm_conf();
        require_safe_place(path);
        keep_original(path);
        restore_original(path);
        remove_file(path);
        make_directory(path, owner, mode);
        set_access(path, owner, mode);
        set_tree_access(path, owner, needed, read_only_for);
        remove_directory(path);
    }
    guards in "../shell/guards.sh" {
        show_guard_problems() -> "guard-problems";
        require_disk_report() or_exit;
        show_disk_report(name) -> "disk-report";
    }
    hooks in "../shell/hooks.sh" needs [files] {
        use_hook_environment(; variables);
        store_hook(id, name);
        run_hook(id, seconds; arguments);
        run_hook_at_boot(id, seconds; arguments);
        forget_hooks(; ids);
        observe_hooks() -> "hooks";
    }
    kernels in "../shell/kernels.sh" {
        show_kernels() -> "running-kernel" "kernels" "kernels-with-module" "kernel-packages";
    }
    mounts in "../shell/mounts.sh" needs [disks, files, services] {
        format_disk(serial, is_new, uuid);
        mount_share(source, path, kind, options);
        unmount_share(path);
        unmount_if_remote(path);
        set_share_root(path, mode, owner, usual_mode);
        open_imported_directory(path, mode) or_exit;
    }
    move_homes in "../shell/move-homes.sh" needs [disks, mounts] {
        move_homes(source, options);
        move_homes_when_idle(node, admin, source, options) or_exit;
    }
    observe in "../shell/observe.sh" needs [disks] {
        observe_packages(; names) -> "packages";
        observe_accounts(; names) -> "users" "groups";
        observe_paths(; paths) -> "paths" "digests" "written";
        observe_trees(owner, needed, read_only_for; paths);
        observe_contents(; paths);
        observe_public(; paths);
        observe_services(; units) -> "services" "restart-marks";
        observe_firewall() -> "firewall";
        observe_mounts() -> "fstab" "mounted" "stale";
        observe_roots(; paths) -> "roots";
        observe_people() -> "people" "expiries" "members";
        observe_homes(; paths) -> "homes";
        observe_entries() -> "entries";
        observe_associations(; clusters) -> "associations";
        observe_qos(; names) -> "qos";
    }
    packages in "../shell/packages.sh" needs [batch] {
        install_packages(; names);
        install_driver(; names);
    }
    people in "../shell/people.sh" needs [files] {
        create_person(name, uid, gid, home, expiry);
        create_people(copier; lines);
        await_directory(name);
        create_group(name, gid);
        set_expiry(name, expiry);
        set_home(name, home);
        join_group(group; names);
        leave_group(name, group);
        make_homes(path);
        make_home(path, uid, gid);
        put_entry(add, modify);
        set_associations(cluster, account, allowed, barred);
        set_gpu_limit(cluster, account, gpus, person, qos);
        set_qos_limit(qos, gpus);
    }
    preflight in "../shell/preflight.sh" needs [services] {
        try_install(; packages);
        check_masks(; units) -> "masked";
        check_state_disk();
        check_port(unit, port);
        check_writable(; paths) -> "unwritable";
        check_parents() -> "unsafe-parents";
        check_programs(; paths) -> "missing-programs";
        try_slurm_conf(text);
    }
    probe_driver in "../shell/probe-driver.sh" needs [probe] {
        probe_driver();
        probe_driver_choices();
        probe_handmade_gpus() -> "handmade-gres" "handmade-nodes";
    }
    probe_storage in "../shell/probe-storage.sh" needs [disks] {
        probe_disk(serial);
        probe_mount_point(path);
        probe_admin_keys(directory; admin) -> "key-files" "allow-lists" "key-command" "admin-keys";
    }
    probe in "../shell/probe.sh" needs [disks, guards, kernels, program] {
        probe(; ids) -> "os" "hostname" "boot" "addresses" "routes" "cgroup" "cpus" "cores" "memory" "tmp" "link-key" "backup-key" "directory-certificate";
        probe_clock() -> "clock";
        probe_homes(path) -> "homes";
    }
    program in "../shell/program.sh" {
        show_program() -> "machine" "libc";
        receive_program(size, digest, version, role) -> "ready";
        remove_program();
    }
    renumber in "../shell/renumber.sh" needs [batch, files] {
        renumber(kind, name, from, to);
    }
    services in "../shell/services.sh" {
        start_service(unit);
        reload_if_due();
        enable_service(unit);
        reload_service(unit);
        pause_services(; units);
        pause_stateful_services();
        resume_stateful_services();
        stop_service(unit);
    }
    sessions in "../shell/sessions.sh" {
        observe_sessions() -> "sessions";
        end_sessions(name);
    }
}
