-- Warns of mail that would go nowhere.
table.insert(warnings, function(job)
    if (job.mail_type or 0) == 0 then return end
    local has_relay, has_domain = HAS_RELAY, HAS_DOMAIN
    local has_address = { PEOPLE }
    if not has_relay then
        local program = io.open("/usr/bin/mail")
        if program then
            program:close()
            slurm.log_user("warning: this cluster has no mail relay, so mail about this job may not leave the controller")
        else
            slurm.log_user("warning: this cluster sends no mail, so --mail-type does nothing; an admin can add `mail:` to its config")
        end
        return
    end
    for name in string.gmatch(job.mail_user or job.user_name or "", "[^, ]+") do
        if not (has_address[name] or has_domain or string.find(name, "@", 1, true)) then
            slurm.log_user("warning: no mail will be sent to %s, since the cluster has no address for that name; give one with --mail-user", name)
        end
    end
end)
