-- What parsers do. A job's score in `tf:parsing` is when its message may be sent again.

-- Take or renew the hold on a job. `parses` counts the parsers that began and never finished.
function op.hold(id, parser, seconds)
  local job = job_of(id)
  local row = job.row
  if row.state ~= 'parsing' then return {} end
  if row.parser ~= parser then
    if row.parser and number_or_0(row.held_until) > now then return {} end
    row.parser, row.parses = parser, (row.parses or 0) + 1
  end
  row.held_until = now + seconds * 1000
  save(job)
  call('ZADD', 'tf:parsing', whole(row.held_until), id)
  return { cjson.encode(row), call('HGET', batch_key(job.batch, 'jobs'), job.number) }
end

-- The parser met `trouble` and lets the job go. Only the bundle's own faults are `counted`.
function op.put_back(id, parser, trouble, counted)
  local job = job_of(id)
  local row = job.row
  if row.state ~= 'parsing' or row.parser ~= parser then return 0 end
  row.parser = nil
  if counted == '1' then row.trouble = trouble else row.parses = row.parses - 1 end
  save(job)
  call('HSET', batch_key(job.batch), 'trouble', trouble)
  return 1
end

-- Its record is in the store.
function op.judged(id, state, good)
  local job = job_of(id)
  if job.row.state ~= 'parsing' then return 0 end
  move(job, state)
  call('HINCRBY', batch_key(job.batch), 'good', good)
  call('HDEL', batch_key(job.batch), 'trouble')
  return 1
end

-- The batch's verdicts are being replaced, so its good jobs must be counted again.
local function mark_rejudged(batch)
  if call('EXISTS', batch_key(batch)) == 0 then return 0 end
  return call('HINCRBY', batch_key(batch), 'rejudged', 1)
end
op.mark_rejudged = mark_rejudged

function op.rejudged(id, state)
  local job = job_of(id)
  if job.row.state == 'abandoned' and job.row.seal and state ~= 'abandoned' then move(job, state) end
  return mark_rejudged(job.batch)
end

function op.overdue_parses(seconds)
  local ids = call('ZRANGEBYSCORE', 'tf:parsing', '-inf', whole(now), 'LIMIT', 0, 500)
  for _, id in ipairs(ids) do call('ZADD', 'tf:parsing', whole(now + seconds * 1000), id) end
  return ids
end

-- A run that was made by hand joins the ledger at `parsing`.
function op.import_run(run, host, seal)
  local job = job_of(run)
  if job.row.state ~= 'queued' or call('EXISTS', batch_key(job.batch)) == 0 then return 0 end
  job.row.run, job.row.host, job.row.seal, job.row.attempts = run, host, seal, 1
  move(job, 'parsing')
  return 1
end

-- An operator has stored a copy of a job's result; 1 if the parser pool should be told.
function op.pushed(run)
  local job = job_of(run)
  if not is_result(job, run) then return 0 end
  record_again(job)
  call('SREM', batch_key(job.batch, 'unrecorded'), job.number)
  if job.row.state ~= 'parsing' then move(job, 'parsing') end
  return 1
end

function op.parser_seen(name, release, seconds)
  call('ZREMRANGEBYSCORE', 'tf:parsers', '-inf', whole(now))
  call('ZADD', 'tf:parsers', whole(now + seconds * 1000), name .. ' ' .. release)
  return 1
end

function op.now() return whole(now) end

local stored_version = number_or_0(call('GET', 'tf:version'))
if stored_version > VERSION then return redis.error_reply('NEWER ' .. whole(stored_version)) end
return op[ARGV[1]](unpack(ARGV, 2))
