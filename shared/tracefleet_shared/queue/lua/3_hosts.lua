-- What hosts do, and what is done to them. A host's `run` is set by its claim and cleared only by
-- the host itself, once that run is dead and its controls are back: until then it gets no work.

local STRIKES = 3
local TIMELINE = 2000
local PASSED_SECONDS = 3600

local function touch(host) call('HSET', host_key(host), 'seen', whole(now)) end

-- The load's run is over once it is sealed, while the workload's may go on.
local function is_running(job, run)
  local row = job.row
  return row.state == 'running' and (row.run == run or row.load_run == run and not row.load_seal)
end

-- Someone has seen to the host, so the jobs that it refused may come to it again.
local function mended(host)
  call('HSET', host_key(host), 'mended', whole(now))
  for _, lane in ipairs(call('ZRANGE', 'tf:lanes', 0, -1)) do
    local all, others = parse(lane).avoid, {}
    for _, name in ipairs(all) do
      if name ~= host and name ~= '!' .. host then others[#others + 1] = name end
    end
    if #others < #all then pour(lane, variant(lane, others)) end
  end
end

-- `identity` comes from the host's disk, and keeps two machines from sharing one name.
function op.register(host, identity, advert, ttl)
  local owner = host_get(host, 'identity')
  if owner ~= '' and owner ~= identity and not silent(host) then return 0 end
  call('SET', 'tf:version', VERSION)
  call('SADD', 'tf:hosts', host)
  call('HSET', host_key(host), 'identity', identity, 'advert', advert, 'ttl', ttl)
  call('HDEL', host_key(host), 'left', 'shipping')
  call('UNLINK', host_key(host, 'passed'))
  withdraw(host)
  touch(host)
  mended(host)
  return 1
end

function op.leave(host, identity)
  if host_get(host, 'identity') ~= identity then return 0 end
  call('HSET', host_key(host), 'left', whole(now), 'seen', 0)
  withdraw(host)
  -- Another host may have taken its offer up just now.
  local run = host_get(host, 'run')
  if run ~= '' and job_of(run).row.load_run then op.release(host, run, 'free', 'the worker stopped') end
  release_groups(host)
  return 1
end

-- The heartbeat, which also renews the lease. Gives what the host should know of `run`.
-- On a job with two hosts, it carries the steps that each has `said`.
function op.beat(host, identity, obstacle, wall, run, shipping, said)
  local owner = host_get(host, 'identity')
  if owner ~= identity then return { owner == '' and 'unknown' or 'usurped', '', 0, 0 } end
  if host_get(host, 'left') ~= '' then return { 'ok', '', 0, 0 } end
  if now - number_or_0(host_get(host, 'seen')) > number_or_0(host_get(host, 'ttl')) / 2 then
    call('HSET', host_key(host), 'back', whole(now))
  end
  call('HSET', host_key(host), 'seen', whole(now), 'obstacle', obstacle, 'skew', whole(wall - now),
    'shipping', shipping)
  local work = call('ZCARD', 'tf:lanes') + call('ZCARD', host_key(host, 'lanes')) + call('SCARD', 'tf:offers')
  if host_get(host, 'run') ~= '' then work = work + 1 end
  if run == '' then return { 'ok', '', 0, work } end
  local job = job_of(run)
  if job.row.load_run and is_running(job, run) and has_lost_partner(job.row, host, run) then
    op.fail_over(partner_of(job.row, run))
    job = job_of(run)
  end
  if not is_running(job, run) then return { 'stale', job.row.cancel or '', 0, work } end
  local renewed = 0
  if call('GET', host_key(host, 'lease')) == run then
    renewed = call('PEXPIRE', host_key(host, 'lease'), host_get(host, 'ttl'))
  end
  local row = job.row
  if not row.load_run then return { 'ok', row.cancel or '', renewed, work } end
  local heard = exchange(job, run, said)
  return { 'ok', row.cancel or '', renewed, work, heard, row.last_word or '' }
end

function op.release_groups(host)
  release_groups(host)
  return 1
end

-- `standing` leaves these lanes out. Whether one suits a host changes only with the host's advert,
-- and so when it registers. The list expires, or it would keep the lanes of finished batches.
function op.pass_over(host, identity, ...)
  if host_get(host, 'identity') ~= identity then return 0 end
  local key = host_key(host, 'passed')
  for _, lane in ipairs({ ... }) do call('ZADD', key, 0, lane) end
  if call('TTL', key) == -1 then call('EXPIRE', key, PASSED_SECONDS) end
  return 1
end

-- All that the scheduling policy needs, in one read.
function op.standing(host, identity)
  if host_get(host, 'identity') ~= identity then return { '', 0, {}, {}, {}, {}, {} } end
  return {
    host_get(host, 'run'), available(host) and 1 or 0,
    call('ZDIFF', 2, 'tf:lanes', host_key(host, 'passed'), 'WITHSCORES'), own_lanes(host), offered_lanes(),
    call('HGETALL', 'tf:running'), call('HGETALL', 'tf:served'),
  }
end

local function claimed(job, run)
  local row, stored = job.row, call('HGET', batch_key(job.batch, 'jobs'), job.number)
  if not row.load_run then return { run, row.attempts, stored } end
  local partner = partner_of(row, run)
  local role = run == row.run and 'workload' or 'load'
  return { run, row.attempts, stored, role, partner, host_get(partner, 'advert') }
end

local function next_queued(lane, host, load)
  local batch, hold = parse(lane).batch, is_grouped(lane)
  -- Cancelled jobs are passed over here, a bounded number at a time.
  for _ = 1, 500 do
    local first, last = take_range(lane)
    if not first then return nil end
    local job = load_job(batch, whole(first))
    if job.row.state == 'queued' and hold then
      local held = held_by(lane, host, load)
      put_range(held, first + 1, last)
      publish(held)
      return job
    end
    put_range(lane, first + 1, last)
    if job.row.state == 'queued' then return job end
  end
end

-- `token` ends the attempt's id, so a claim whose answer was lost can be asked again. A job with two
-- hosts takes the offer of `partner` up, and this host has `role` in it.
function op.claim(host, identity, lane, token, partner, role)
  if host_get(host, 'identity') ~= identity then return {} end
  withdraw(host)
  local open = host_get(host, 'run')
  if open ~= '' then
    local job = job_of(open)
    return split(open, '.')[3] == token and is_running(job, open) and claimed(job, open) or {}
  end
  local batch = parse(lane).batch
  if not available(host) or not call('ZSCORE', lane_index(lane), lane) or enforce_deadline(batch) then
    return {}
  end
  local tokens, first, load = { [host] = token }, host, nil
  if parse(lane).pair then
    if offer_of(partner) ~= lane then return {} end
    tokens[partner], load = host_get(partner, 'offer_token'), partner
    if role == 'load' then first, load = partner, host end
  end
  local job = next_queued(lane, first, load)
  publish(lane)
  if not job then return {} end
  local row = job.row
  forget_load(row)
  row.run, row.host, row.lane, row.since = job.id .. '.' .. tokens[first], first, lane, now
  if load then row.load_run, row.load_host = job.id .. '.' .. tokens[load], load end
  row.attempts = row.attempts + 1
  move(job, 'running')
  for name, its_token in pairs(tokens) do
    withdraw(name)
    call('HSET', host_key(name), 'run', job.id .. '.' .. its_token)
  end
  touch(host)
  call('HSET', 'tf:served', batch_get(batch, 'operator'), call('INCR', 'tf:claims'))
  return claimed(job, job.id .. '.' .. token)
end

-- Gives the fencing number, or 0. It follows the clock, so a restored backup cannot roll it back.
function op.acquire(host, run)
  if not is_running(job_of(run), run) then return 0 end
  local fence = number_or_0(host_get(host, 'fence'))
  if call('GET', host_key(host, 'lease')) ~= run then fence = math.max(fence + 1, now) end
  call('SET', host_key(host, 'lease'), run, 'PX', host_get(host, 'ttl'))
  call('HSET', host_key(host), 'fence', whole(fence), 'seen', whole(now))
  return fence
end

local function drop_lease(host, run)
  if call('GET', host_key(host, 'lease')) ~= run then return 0 end
  return call('DEL', host_key(host, 'lease'))
end
op.drop_lease = drop_lease

local function proved_dead(host, run)
  drop_lease(host, run)
  if host_get(host, 'run') == run then call('HDEL', host_key(host), 'run') end
end

local function add_to_timeline(job, outcome)
  local row = job.row
  for _, host in ipairs({ row.host, row.load_host }) do
    call('LPUSH', 'tf:timeline', cjson.encode({
      run = host == row.host and row.run or row.load_run, host = host,
      operator = batch_get(job.batch, 'operator'), started = row.since, ended = now, outcome = outcome,
    }))
  end
  call('LTRIM', 'tf:timeline', 0, TIMELINE - 1)
end

local function strike(host, reason)
  if call('EXISTS', host_key(host)) == 1 and call('HINCRBY', host_key(host), 'strikes', 1) >= STRIKES then
    call('HSETNX', host_key(host), 'drained', STRIKES .. ' preflights in a row failed: ' .. reason)
    release_groups(host)
  end
end

-- The one step at which a result becomes the job's result; 1 if this run is it. A load's run
-- only goes to the workload's host, which waits for it and seals its digest into its own.
function op.accept(host, run, seal, capture, last_word)
  proved_dead(host, run)
  local job = job_of(run)
  local row = job.row
  if not is_running(job, run) then
    return (row.run == run and row.seal or row.load_run == run and row.load_seal) and 1 or 0
  end
  call('HDEL', host_key(host), 'strikes')
  if run == row.load_run then
    row.load_seal, row.last_word = seal, last_word
    save(job)
    signal(row.host, 'poke')
    return 1
  end
  if row.load_run and not row.load_seal then signal(row.load_host, 'cancel') end
  row.seal, row.said, row.load_said, row.last_word = seal, nil, nil, nil
  move(job, 'uploading')
  add_to_timeline(job, capture)
  call('HINCRBY', batch_key(job.batch), 'timed', 1)
  call('HINCRBY', batch_key(job.batch), 'busy_ms', whole(math.max(now - row.since, 0)))
  -- This host could run it, so the fault lay with those that could not.
  for _, entry in ipairs(row.lacked and parse(row.lane).avoid or {}) do
    local refuser = string.gsub(entry, '^!', '')
    -- A host that lacks one side's program may well be meant for the other side.
    if refuser == row.host or refuser == row.load_host then refuser = '' end
    if number_or_0(host_get(refuser, 'mended')) < row.since then strike(refuser, row.lacked) end
  end
  return 1
end

-- `kind`: free (uses no attempt), counted, broken (the host failed preflight), unfit (the plan does
-- not suit this host), lacking (nor is its program there) or hopeless (it suits no host).
-- Either of two hosts ends the attempt for both.
function op.release(host, run, kind, reason)
  proved_dead(host, run)
  local job = job_of(run)
  local row = job.row
  if not is_running(job, run) then return 0 end
  local home, held = home_of(row.lane), held_by(row.lane, row.host, row.load_host)
  local lane, grouped, is_load = home, is_grouped(home), run == row.load_run
  if kind == 'unfit' or kind == 'lacking' then
    local refusers = parse(row.lane).load and {} or parse(row.lane).avoid
    refusers[#refusers + 1] = is_load and '!' .. host or host
    lane, row.lacked = variant(row.lane, refusers), kind == 'lacking' and reason or nil
  end
  if kind == 'free' or kind == 'counted' then
    add_to_timeline(job, 'interrupted')
    if grouped and available(host) and (not row.load_run or is_free(partner_of(row, run))) then lane = held end
  elseif grouped then
    pour(held, lane)
  end
  local told = is_load and kind ~= 'hopeless' and 'on the load\'s host ' .. host .. ': ' .. reason or reason
  end_attempt(job, told, kind == 'counted', kind ~= 'hopeless' and lane or nil)
  if kind == 'broken' then strike(host, reason) end
  return 1
end

-- 1 if the parser pool should be told. A job with two hosts waits for both runs.
function op.uploaded(run, host)
  local job = job_of(run)
  local row = job.row
  if row.load_seal and (row.run == run or row.load_run == run) then
    row[row.run == run and 'stored' or 'load_stored'] = true
    save(job)
    call('SREM', host_key(host, 'uploading'), run)
    if not (row.stored and row.load_stored) then return 0 end
  elseif row.run ~= run then
    return 0
  end
  if row.state == 'uploading' then move(job, 'parsing') end
  return row.state == 'parsing' and 1 or 0
end

function op.lose_upload(run, reason)
  local job = job_of(run)
  if not is_result(job, run) or job.row.state ~= 'uploading' then return 0 end
  end_without_run(job, 'abandoned', reason)
  return 1
end

-- The job may go to another host. The silent one keeps its `run`, and so stays out of work.
function op.fail_over(host)
  if not silent(host) then return '' end
  release_groups(host)
  local run = host_get(host, 'run')
  local job = run ~= '' and job_of(run)
  if not job or not is_running(job, run) then return '' end
  add_to_timeline(job, 'lost')
  end_attempt(job, 'the host ' .. host .. ' went silent', true, home_of(job.row.lane))
  return run
end

function op.steer(host, action, text, seconds)
  if call('SISMEMBER', 'tf:hosts', host) == 0 then return 'unknown' end
  if action == 'forget' then
    local run = host_get(host, 'run')
    if not silent(host) or (run ~= '' and is_running(job_of(run), run)) then return 'in use' end
    for _, lost in ipairs(call('SMEMBERS', host_key(host, 'uploading'))) do op.lose_upload(lost, text) end
    withdraw(host)
    call('SREM', 'tf:hosts', host)
    call('DEL', host_key(host), host_key(host, 'signals'))
  elseif action == 'drain' then
    call('HSET', host_key(host), 'drained', text)
  elseif action == 'reserve' then
    local reserved = number_or_0(host_get(host, 'reserved_until')) > now
    if reserved and host_get(host, 'reserved_by') ~= text then return 'in use' end
    call('HSET', host_key(host), 'reserved_by', text, 'reserved_until', whole(now + seconds * 1000))
  else
    call('HDEL', host_key(host), 'drained', 'strikes', 'reserved_by', 'reserved_until')
    mended(host)
    return 'done'
  end
  release_groups(host)
  return 'done'
end
