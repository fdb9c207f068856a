-- Warns a person who is near a limit on a disk.
table.insert(warnings, function(job)
    local file = io.open("/run/cluster-disks/warnings")
    if not file then return end
    for line in file:lines() do
        local kind, name, text = line:match("^(%a+) %S+ (%S+) (.+)$")
        if kind ~= "full" and name == job.user_name then slurm.log_user("warning: %s", text) end
    end
    file:close()
end)
