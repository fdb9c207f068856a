-- Keeps one person from filling the queue.
do
    local per_person, capacity = PER_PERSON, CAPACITY
    -- Near its end, the queue takes jobs only from those who have few.
    local nearly_full, few = capacity * 0.8, math.max(math.floor(capacity / 2000), 10)

    -- In a list such as `1-9:2,15%4`.
    local function tasks_in(list)
        local tasks = 0
        for item in (list or ""):gsub("%%.*", ""):gmatch("[^,]+") do
            local first, last, step = item:match("(%d+)%-?(%d*):?(%d*)")
            if first then
                local span = math.max((tonumber(last) or tonumber(first)) - tonumber(first), 0)
                tasks = tasks + math.floor(span / math.max(tonumber(step) or 1, 1)) + 1
            end
        end
        return math.max(tasks, 1)
    end

    -- By uid, the jobs that are `open`, and the `kept` ones: an ended job keeps its place for some minutes.
    local function no_jobs() return { open = {}, kept = {}, all = 0, at = os.time() } end

    local function count(jobs, uid, tasks, is_open)
        jobs.all, jobs.kept[uid] = jobs.all + tasks, (jobs.kept[uid] or 0) + tasks
        if is_open then jobs.open[uid] = (jobs.open[uid] or 0) + tasks end
    end

    local function count_queue()
        local jobs = no_jobs()
        for _, job in pairs(slurm.jobs) do
            count(jobs, job.user_id, given(job.array_task_cnt) or 1, job.job_state % 256 < 3)
        end
        return jobs
    end

    -- Slurm renews `slurm.jobs` at most once a second. `recent` has the jobs that were let through since.
    local listed, queued, recent

    local function judge(uid, tasks)
        local open = (queued.open[uid] or 0) + (recent.open[uid] or 0)
        local kept = (queued.kept[uid] or 0) + (recent.kept[uid] or 0)
        if open + tasks > per_person then
            return string.format("one person may have %d jobs in the queue, and each task of an array is one; you have %d, and this adds %d; " ..
                "submit fewer, or wait until some have ended", per_person, open, tasks)
        elseif queued.all + recent.all + tasks > nearly_full and kept + tasks > few then
            return string.format("the queue is nearly full, and its last places are for people with at most %d jobs; " ..
                "with this you would have %d, those of the last minutes included; submit fewer, or try again later", few, kept + tasks)
        end
    end

    table.insert(rules, function(job)
        -- `nobody` runs the test jobs.
        if job.user_id == 0 or job.user_id == 65534 then return end
        if listed ~= slurm.jobs then listed, queued, recent = slurm.jobs, count_queue(), no_jobs() end
        -- Slurm would have listed them by now, had it not refused them itself.
        if os.time() > recent.at + 1 then recent = no_jobs() end
        local tasks = tasks_in(job.array_inx)
        -- Jobs may have ended in the second of the last count.
        if judge(job.user_id, tasks) and os.time() ~= queued.at then queued = count_queue() end
        local refusal = judge(job.user_id, tasks)
        if not refusal then count(recent, job.user_id, tasks, true) end
        return refusal
    end)
end
