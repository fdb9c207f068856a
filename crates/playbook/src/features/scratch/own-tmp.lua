-- A job finds nothing in its own /tmp and /dev/shm. Slurm opens its output files outside those.
table.insert(rules, function(job)
    local directory = absolute(job.work_dir or "/", "/")
    if directory ~= "/tmp" and is_in_any(directory, { "/tmp", "/dev/shm" }) then
        return string.format("this job could not work in %s, since each job has its own empty /tmp and /dev/shm, " ..
            "which are deleted with it; use a directory in your home", directory)
    end
end)
table.insert(warnings, function(job)
    if job.user_id ~= 65534 and absolute(job.work_dir or "/", "/") == "/tmp" then
        slurm.log_user("warning: this job works in its own empty /tmp, which is deleted with the job")
    end
end)
