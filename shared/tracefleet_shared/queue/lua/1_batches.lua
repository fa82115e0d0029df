-- What operators and the reconciler do to batches.

local STAGING_SECONDS = 3600

local function admitted(batch, part) return call('SISMEMBER', batch_key(batch, 'parts'), part) == 1 end

-- A part's jobs are staged in small steps where no host sees them, and expire unless admitted.
-- The further arguments are each job's number and its JSON.
function op.stage_jobs(batch, part, ...)
  if admitted(batch, part) then return 0 end
  call('HSET', batch_key(batch, 'jobs'), ...)
  if call('EXISTS', batch_key(batch)) == 0 then
    call('EXPIRE', batch_key(batch, 'jobs'), STAGING_SECONDS)
  end
  return 1
end

function op.stage_ranges(batch, part, lane, ranges)
  if admitted(batch, part) then return 0 end
  for _, range in ipairs(split(ranges, ',')) do put_range(lane, bounds(range)) end
  call('EXPIRE', 'tf:lane:' .. lane, STAGING_SECONDS)
  return 1
end

-- Take back the jobs `first` to `last`, and the lanes; 1 if the rest must be taken back too.
function op.unstage(batch, part, first, last, ...)
  if admitted(batch, part) then return 0 end
  for _, lane in ipairs({ ... }) do call('UNLINK', 'tf:lane:' .. lane) end
  if call('EXISTS', batch_key(batch)) == 0 then
    call('UNLINK', batch_key(batch, 'jobs'))
    return 0
  end
  for number = tonumber(first), tonumber(last) do call('HDEL', batch_key(batch, 'jobs'), whole(number)) end
  return 1
end

-- One step shows the whole part. `counts` also carries the jobs that the store knows as finished.
local function admit(anew, batch, part, fields, counts, seconds, first, last, ...)
  if admitted(batch, part) then return 'known' end
  local key, lanes = batch_key(batch), { ... }
  for _, number in ipairs(last == '' and {} or { first, last }) do
    if call('HEXISTS', batch_key(batch, 'jobs'), number) == 0 then return 'unstaged' end
  end
  for _, lane in ipairs(lanes) do
    if call('EXISTS', 'tf:lane:' .. lane) == 0 then return 'unstaged' end
  end
  local unfinished = number_or_0(batch_get(batch, 'queued')) + number_or_0(batch_get(batch, 'running'))
  if anew and batch_get(batch, 'stop') ~= '' and unfinished > 0 then return 'stopping' end

  call('SET', 'tf:version', VERSION)
  for field, value in pairs(cjson.decode(fields)) do call('HSET', key, field, value) end
  for state, count in pairs(cjson.decode(counts)) do call('HINCRBY', key, state, whole(count)) end
  call('HDEL', key, 'closed')
  if anew then call('HDEL', key, 'stop', 'reason') end
  call('HSETNX', key, 'opened', whole(now))
  if anew and seconds ~= '' then call('HSET', key, 'deadline', whole(now + seconds * 1000)) end
  call('SADD', batch_key(batch, 'parts'), part)
  call('PERSIST', batch_key(batch, 'jobs'))
  call('SADD', 'tf:open', batch)
  call('ZREM', 'tf:closed', batch)
  for _, lane in ipairs(lanes) do
    call('PERSIST', 'tf:lane:' .. lane)
    publish(lane)
  end
  return 'admitted'
end

function op.admit(...) return admit(true, ...) end

-- A further round is not an operator's new wish: a cancel and the deadline hold for it too.
function op.grow(...) return admit(false, ...) end

function op.replace_permit(batch, terms, signature)
  if call('EXISTS', batch_key(batch)) == 0 then return 0 end
  call('HSET', batch_key(batch), 'terms', terms, 'signature', signature)
  return 1
end

function op.set_growth(batch, growing, reason)
  if batch_get(batch, 'growing') ~= '1' then return 0 end
  call('HSET', batch_key(batch), 'growing', growing, 'growth', reason)
  return 1
end

local function cancel_running(job, reason)
  local host = job.row.host
  job.row.cancel = job.row.cancel or reason
  if silent(host) then
    end_attempt(job, 'the host ' .. host .. ' was silent', true)
  else
    save(job)
    for _, name in ipairs({ host, job.row.load_host }) do signal(name, 'cancel') end
  end
end

-- Gives the job's state from before.
function op.cancel_job(batch, number, reason)
  if call('EXISTS', batch_key(batch)) == 0 or call('HEXISTS', batch_key(batch, 'jobs'), number) == 0 then
    return 'unknown'
  end
  local job = load_job(batch, number)
  local state = job.row.state
  if state == 'queued' then end_without_run(job, 'cancelled', reason) end
  if state == 'running' then cancel_running(job, reason) end
  return state
end

-- `state` is what the queued jobs become. No claim passes from here on; `sweep` ends them.
local function stop_batch(batch, state, reason)
  if call('SISMEMBER', 'tf:open', batch) == 0 or batch_get(batch, 'stop') ~= '' then return 0 end
  call('HSET', batch_key(batch), 'stop', state, 'reason', reason)
  for _, lane in ipairs(call('SMEMBERS', batch_key(batch, 'lanes'))) do publish(lane) end
  for _, number in ipairs(call('SMEMBERS', batch_key(batch, 'running'))) do
    cancel_running(load_job(batch, number), reason)
  end
  return 1
end

function op.cancel_batch(batch, reason) return stop_batch(batch, 'cancelled', reason) end

local function enforce_deadline(batch)
  local deadline = tonumber(batch_get(batch, 'deadline'))
  if not deadline or now < deadline then return false end
  stop_batch(batch, 'abandoned', 'the batch passed its deadline')
  return true
end

local function abandon_uploads(batch)
  for _, host in ipairs(call('SMEMBERS', 'tf:hosts')) do
    if silent(host) then
      for _, run in ipairs(call('SMEMBERS', host_key(host, 'uploading'))) do
        local job = job_of(run)
        if job.batch == batch and job.row.state == 'uploading' then
          end_without_run(job, 'abandoned', 'the batch passed its deadline with the run still on ' .. host)
        end
      end
    end
  end
end

-- End some of a stopped batch's queued jobs; 1 if there may be more.
function op.sweep(batch, budget)
  if enforce_deadline(batch) then abandon_uploads(batch) end
  local state, reason = batch_get(batch, 'stop'), batch_get(batch, 'reason')
  local lane = state ~= '' and call('SRANDMEMBER', batch_key(batch, 'lanes'))
  if not lane then return 0 end
  for _ = 1, tonumber(budget) do
    local first, last = take_range(lane)
    if not first then break end
    put_range(lane, first + 1, last)
    local job = load_job(batch, whole(first))
    if job.row.state == 'queued' then end_without_run(job, state, reason) end
  end
  publish(lane)
  return 1
end

-- The store has lost these finished jobs. One that had a run is owed by its host again.
local function record_again(job)
  local row = job.row
  if row.state ~= 'done' and row.state ~= 'cancelled' and row.state ~= 'abandoned' then return end
  call('SADD', 'tf:open', job.batch)
  call('ZREM', 'tf:closed', job.batch)
  call('HDEL', batch_key(job.batch), 'closed')
  call('HINCRBY', batch_key(job.batch), 'rejudged', 1)
  if not row.seal then return call('SADD', batch_key(job.batch, 'unrecorded'), job.number) end
  row.parser, row.parses, row.trouble, row.reason, row.shipped_again = nil, nil, nil, nil, true
  row.stored, row.load_stored = nil, nil
  local owing = { row.host, row.load_seal and row.load_host }
  for _, host in ipairs(owing) do
    if call('SISMEMBER', 'tf:hosts', host) == 0 then
      return end_without_run(job, 'abandoned', 'the store has lost its run; `tracefleet push` takes a copy')
    end
  end
  call('SREM', batch_key(job.batch, 'unrecorded'), job.number)
  move(job, 'uploading')
  for _, host in ipairs(owing) do
    if not call('LPOS', host_key(host, 'signals'), 'ship') then signal(host, 'ship') end
  end
end

local function is_result(job, run)
  return job.row.seal and (job.row.run == run or job.row.load_seal and job.row.load_run == run)
end

-- Each reference is a job, or a run, which counts only if it is its job's result.
function op.record_again(...)
  for _, reference in ipairs({ ... }) do
    local job = job_of(reference)
    if reference == job.id or is_result(job, reference) then record_again(job) end
  end
  return 1
end

-- Counts taken from the store. They hold if no verdict was written or replaced since they were
-- begun, which is when the batch had these values of `rejudged`, `done` and `replaced`.
function op.recount(batch, rejudged, done, was_replaced, good, replaced)
  for field, value in pairs({ rejudged = rejudged, done = done, replaced = was_replaced, parsing = 0 }) do
    if number_or_0(batch_get(batch, field)) ~= tonumber(value) then return 0 end
  end
  if call('HDEL', batch_key(batch), 'rejudged') == 0 then return 0 end
  call('HSET', batch_key(batch), 'good', good, 'replaced', replaced)
  return 1
end

function op.close(batch)
  local open = call('SCARD', batch_key(batch, 'unrecorded')) + number_or_0(batch_get(batch, 'growing'))
  for _, state in ipairs({ 'queued', 'running', 'uploading', 'parsing' }) do
    open = open + number_or_0(batch_get(batch, state))
  end
  if open > 0 or call('SREM', 'tf:open', batch) == 0 then return 0 end
  -- Jobs that were cancelled one by one are still in their lanes.
  for _, lane in ipairs(call('SMEMBERS', batch_key(batch, 'lanes'))) do
    call('UNLINK', 'tf:lane:' .. lane)
    publish(lane)
  end
  call('HSET', batch_key(batch), 'closed', whole(now))
  call('ZADD', 'tf:closed', whole(now), batch)
  return 1
end

function op.drop(batch)
  op.close(batch)
  if call('SISMEMBER', 'tf:open', batch) == 1 then return 0 end
  call('UNLINK', batch_key(batch), batch_key(batch, 'jobs'), batch_key(batch, 'rows'), batch_key(batch, 'parts'))
  call('ZREM', 'tf:closed', batch)
  return 1
end

local COUNTS = { 'queued', 'running', 'uploading', 'parsing', 'done', 'cancelled', 'abandoned' }

-- Whether the batch may have jobs to end or record, or be ready to grow or close; and its ended jobs.
local function needs_settling(batch)
  local fields = call('HMGET', batch_key(batch), 'stop', 'deadline', unpack(COUNTS))
  local unfinished, ended = 0, 0
  for place = 3, 6 do unfinished = unfinished + number_or_0(fields[place]) end
  for place = 7, 9 do ended = ended + number_or_0(fields[place]) end
  local overdue = fields[2] and tonumber(fields[2]) <= now
  return unfinished == 0 or fields[1] or overdue or call('SCARD', batch_key(batch, 'unrecorded')) > 0, ended
end

-- Look at about `count` open batches, from `cursor` on. Released scripts keep no list of those that
-- need settling, so this reads each. Gives the next cursor, those, and those with `many` ended jobs.
function op.survey(cursor, count, many)
  local found, due, large = call('SSCAN', 'tf:open', cursor, 'COUNT', count), {}, {}
  for _, batch in ipairs(found[2]) do
    -- Settling a damaged batch tells what is wrong with it.
    local sound, needed, ended = pcall(needs_settling, batch)
    if needed or not sound then due[#due + 1] = batch end
    if sound and ended >= tonumber(many) then large[#large + 1] = batch end
  end
  return { found[1], due, large }
end

function op.expire(seconds)
  local old = call('ZRANGEBYSCORE', 'tf:closed', '-inf', whole(now - seconds * 1000), 'LIMIT', 0, 50)
  for _, batch in ipairs(old) do op.drop(batch) end
  return old
end
