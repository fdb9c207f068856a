-- Written by `cluster up`; `cluster down` takes it back.
-- Refuses a job that would run as someone else, could never start or would lose its files.

-- Those of the site's own script, if that came before this one.
local site_submit, site_modify = slurm_job_submit, slurm_job_modify

-- For each partition with nodes in a cloud: its shares and its scratch directory.
local lasting_paths = { LASTING_PATHS }

-- Each of the rules below returns why it refuses the job, or nothing.

local function check_uid(job)
    local file = io.open("/etc/slurm/cluster-shared-uids")
    if not file then return end
    local holders = {}
    for line in file:lines() do
        local uid, node, name = line:match("^(%d+) (%S+) (.+)$")
        if tonumber(uid or "") == job.user_id and #holders < 4 then table.insert(holders, name .. " on " .. node) end
    end
    file:close()
    if #holders == 0 then return end
    return "your uid belongs to several people (" .. table.concat(holders, ", ") ..
        "), so your job could run as someone else; ask an admin to run `cluster users align`"
end

-- Slurm marks a number that was not given with the second largest of 16 or of 32 bits.
local function given(number)
    if number and number ~= 0xfffe and number < 0xfffffffe and number > 0 then return number end
end

-- In a request such as `gres/gpu:a100:2`.
local function gpus_in(request)
    local gpus = 0
    for item in (request or ""):gmatch("[^,]+") do
        if (item .. ":"):match("^gres[:/]gpu[:=]") then gpus = gpus + tonumber(item:match("[:=](%d+)$") or 1) end
    end
    return gpus
end

-- The names in a list such as `gpu[01-03,7],head`, as keys.
local function names_in(list)
    local names = {}
    local masked = (list or ""):gsub("%b[]", function(ranges) return (ranges:gsub(",", ";")) end)
    for item in masked:gmatch("[^, ]+") do
        local before, ranges, after = item:match("^(.-)%[(.-)%](.*)$")
        if not before then names[item] = true end
        for first, last in (ranges or ""):gmatch("(%d+)%-?(%d*)") do
            for number = tonumber(first), math.min(tonumber(last) or tonumber(first), tonumber(first) + 1000) do
                names[before .. ("0"):rep(#first - #tostring(number)) .. number .. after] = true
            end
        end
    end
    return names
end

local function count_keys(names)
    local count = 0
    for _ in pairs(names) do count = count + 1 end
    return count
end

local function partitions_of(job, partitions)
    if job.partition then return names_in(job.partition) end
    for name, partition in pairs(partitions) do
        if partition.flag_default == 1 then return { [name] = true } end
    end
    return {}
end

-- With no `.`, `..` or doubled slash.
local function absolute(path, directory)
    local parts = {}
    for part in (path:sub(1, 1) == "/" and path or directory .. "/" .. path):gmatch("[^/]+") do
        if part == ".." then table.remove(parts) elseif part ~= "." then table.insert(parts, part) end
    end
    return "/" .. table.concat(parts, "/")
end

local function is_in_any(path, directories)
    for _, directory in ipairs(directories) do
        if (path .. "/"):sub(1, #directory + 1) == directory .. "/" then return true end
    end
end

-- A cloud node's own disk is deleted with it. Nobody can write in `/`, and the test jobs of `nobody` write nothing.
local function check_places(job, partitions)
    if job.user_id == 65534 or not next(lasting_paths) then return end
    local directory = absolute(job.work_dir or "/", "/")
    local places = { { "working directory", directory, "/" } }
    if job.script and job.script ~= "" then
        table.insert(places, { "output file", absolute(job.std_out or "slurm-%j.out", directory), "/dev/null" })
        table.insert(places, { "error file", absolute(job.std_err or "/dev/null", directory), "/dev/null" })
    end
    for name in pairs(partitions_of(job, partitions)) do
        local lasting = lasting_paths[name]
        for _, place in ipairs(lasting and places or {}) do
            if place[2] ~= place[3] and not place[2]:match("^/dev/std%a+$") and not is_in_any(place[2], lasting) then
                local advice = #lasting > 0 and "use a directory under " .. table.concat(lasting, " or ") or
                    "no share reaches those nodes yet, so ask an admin to add /home to `storage`"
                return string.format("this job's %s, %s, is on no share, so what is written there would be deleted with the cloud node in `%s`; %s",
                    place[1], place[2], name, advice)
            end
        end
    end
end

-- The nodes from which any choice keeps a job that takes whole nodes within `limit`, and the most GPUs that it gets.
-- If there are too few: nothing, and the fewest GPUs that it would get. `nodes` has the smallest first.
local function nodes_within(limit, job, nodes)
    local named, unwanted = names_in(job.req_nodes), names_in(job.exc_nodes)
    local allowed, others, gpus, named_count, most_cpus = {}, {}, 0, 0, 1
    -- A list of more nodes than the job takes is a choice.
    local is_choice = count_keys(named) > (given(job.max_nodes) or math.huge)
    for _, node in ipairs(nodes) do
        most_cpus = math.max(most_cpus, node.cpus)
        if is_choice and not named[node.name] then unwanted[node.name] = true end
        if named[node.name] and not is_choice then
            allowed[node.name], gpus, named_count = true, gpus + node.gpus, named_count + 1
        elseif not unwanted[node.name] and node.gpus >= gpus_in(job.tres_per_node) then
            table.insert(others, node)
        end
    end
    local tasks = given(job.num_tasks) or 1
    local wanted = math.max(given(job.min_nodes) or 1, math.ceil(tasks / (given(job.ntasks_per_node) or tasks)),
        math.ceil((given(job.min_cpus) or 1) / most_cpus)) - named_count
    for place, node in ipairs(wanted > 0 and others or {}) do
        local most = gpus + node.gpus - (place > wanted and others[place - wanted].gpus or 0)
        if place > wanted and most > limit then break end
        allowed[node.name], gpus = true, most
    end
    return gpus <= limit and allowed or nil, gpus
end

-- Such a job holds every GPU of its nodes, which Slurm counts only once it has chosen them. Also returns their number.
local function check_whole_nodes(job, partitions, limits, own)
    local allowed, gpu_nodes, most, refusal = {}, {}, 0, nil
    for name in pairs(partitions_of(job, partitions)) do
        local ours = limits.partitions[name]
        if not (ours and partitions[name]) then return end
        local limit = math.min(own.gpus or math.huge, ours.gpus or math.huge)
        local is_whole = job.shared == 0 or partitions[name].max_share == 0
        local within, gpus = nodes_within(is_whole and limit or math.huge, job, ours.nodes)
        if not within then
            refusal = string.format("a job that takes whole nodes (--exclusive) holds all of their GPUs: %d here, and you may hold %d; " ..
                "ask only for what you need, as with --gres=gpu:1", gpus, limit)
        end
        for _, node in ipairs(ours.nodes) do
            if within and (within[node.name] or not is_whole or limit == math.huge) then allowed[node.name] = true end
            if node.gpus > 0 then table.insert(gpu_nodes, node.name) end
        end
        if is_whole and within then most = math.max(most, gpus) end
    end
    if not next(allowed) then return refusal end
    local unwanted = { job.exc_nodes }
    for _, name in ipairs(gpu_nodes) do
        if not allowed[name] then table.insert(unwanted, name) end
    end
    if #unwanted > 0 then job.exc_nodes = table.concat(unwanted, ",") end
    return nil, most
end

-- Slurm renews `slurm.jobs` at most once a second. `unlisted` has the jobs that were accepted since.
local listed, unlisted

-- In a partition with a limit of its own, Slurm checks the person's limit only within one account.
local function check_accounts(job, partitions, limits, own, whole_gpus)
    local has_limit = false
    for _, partition in pairs(limits.partitions) do has_limit = has_limit or partition.gpus ~= nil end
    if not (own.gpus and has_limit) then return end
    local wanted, is_mixed = {}, false
    local function count(gpus, account, names)
        is_mixed = is_mixed or (gpus > 0 and account ~= limits.account)
        for name in pairs(names) do
            local place = (limits.partitions[name] or {}).gpus and name or ""
            wanted[place] = (wanted[place] or 0) + gpus
        end
    end
    local gpus = math.max(whole_gpus or 0, gpus_in(job.tres_per_job), gpus_in(job.tres_per_node) * (given(job.min_nodes) or 1),
        gpus_in(job.tres_per_task) * (given(job.num_tasks) or 1))
    if gpus == 0 then return end
    local new = { uid = job.user_id, gpus = gpus * (job.array_inx and own.gpus + 1 or 1),
        account = (job.account or job.default_account or ""):lower(), names = partitions_of(job, partitions) }
    count(new.gpus, new.account, new.names)
    if listed ~= slurm.jobs then listed, unlisted = slurm.jobs, {} end
    for _, other in ipairs(unlisted) do
        if other.uid == job.user_id then count(other.gpus, other.account, other.names) end
    end
    for _, other in pairs(slurm.jobs) do
        -- The states below 3 are waiting, running and suspended.
        if other.user_id == job.user_id and other.job_state % 256 < 3 then
            local each = tonumber((other.tres_fmt_alloc_str or other.tres_fmt_req_str or ""):match("gres/gpu=(%d+)") or 0)
            count(each * (given(other.array_task_cnt) or 1), other.account, names_in(other.partition))
        end
    end
    local most = 0
    for place, sum in pairs(wanted) do most = most + math.min(sum, place == "" and own.gpus or limits.partitions[place].gpus) end
    if is_mixed and most > own.gpus then
        return string.format("with your other jobs, this one could pass your limit of %d GPUs; " ..
            "submit it when they have ended, or submit them all with --account=%s", own.gpus, limits.account)
    end
    table.insert(unlisted, new)
end

-- A QOS counts a person's GPUs across accounts. A QOS of the site's own stays.
local function choose_qos(job, limits, own)
    local qos = (job.qos or job.default_qos or ""):lower()
    local is_ours = qos:sub(1, #limits.cluster) == limits.cluster and qos:find("^[-.]", #limits.cluster + 1)
    if own.qos and (qos == "" or qos == "normal" or is_ours) then job.qos = own.qos end
end

-- Returns the limits, and those of the job's owner.
local function limits_for(owner)
    local read = owner.user_id ~= 0 and loadfile("/etc/slurm/cluster-gpu-limits")
    local limits = read and read()
    return limits, limits and (limits.people[owner.user_name or ""] or limits.everyone)
end

local function check_limits(job, partitions)
    local limits, own = limits_for(job)
    if not limits then return end
    choose_qos(job, limits, own)
    local refusal, whole_gpus = check_whole_nodes(job, partitions, limits, own)
    return refusal or check_accounts(job, partitions, limits, own, whole_gpus)
end

local rules = { check_uid, check_places, check_limits }
-- Each gets a job that is accepted, and may say something to its owner.
local warnings = {}
-- FEATURES

function slurm_job_submit(job, partitions, uid)
    local status = site_submit and site_submit(job, partitions, uid) or slurm.SUCCESS
    if status ~= slurm.SUCCESS then return status end
    for _, rule in ipairs(rules) do
        local refusal = rule(job, partitions)
        if refusal then
            slurm.log_user("%s", refusal)
            return slurm.ESLURM_ACCESS_DENIED
        end
    end
    for _, warn in ipairs(warnings) do pcall(warn, job) end
    return slurm.SUCCESS
end

function slurm_job_modify(change, job, partitions, uid)
    local status = site_modify and site_modify(change, job, partitions, uid) or slurm.SUCCESS
    if change.partition or change.work_dir or change.std_out or change.std_err then
        local changed = { user_id = job.user_id, script = job.script }
        for _, key in ipairs({ "partition", "work_dir", "std_out", "std_err" }) do changed[key] = change[key] or job[key] end
        local refusal = check_places(changed, partitions)
        if refusal then
            slurm.log_user("%s", refusal)
            return slurm.ESLURM_ACCESS_DENIED
        end
    end
    if uid ~= 0 and change.qos then
        local limits, own = limits_for(job)
        if limits then choose_qos(change, limits, own) end
    end
    return status
end
