-- The ledger. These files are joined into one script; ARGV[1] names an entry of `op`.
-- Every operation is safe to run twice, and checks before it writes, since an error undoes nothing.
-- docs/architecture.md lists the keys.

local VERSION = 1
local EARLIER_KEPT = 20
local call = redis.call
local op = {}

local clock = call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)

local function whole(number) return string.format('%.0f', number) end

local function split(text, separator)
  local parts = {}
  for part in string.gmatch(text .. separator, '([^' .. separator .. ']*)' .. separator) do
    parts[#parts + 1] = part
  end
  return parts
end

local function batch_key(batch, part) return 'tf:batch:' .. batch .. (part and ':' .. part or '') end
local function host_key(host, part) return 'tf:host:' .. host .. (part and ':' .. part or '') end
local function batch_get(batch, field) return call('HGET', batch_key(batch), field) or '' end
local function host_get(host, field) return call('HGET', host_key(host), field) or '' end
local function number_or_0(text) return tonumber(text) or 0 end

local function silent(host)
  return now - number_or_0(host_get(host, 'seen')) > number_or_0(host_get(host, 'ttl'))
end

local function available(host)
  return host_get(host, 'drained') == '' and number_or_0(host_get(host, 'reserved_until')) <= now
end

local function signal(host, word) call('RPUSH', host_key(host, 'signals'), word) end

-- Jobs ---------------------------------------------------------------------------------------
-- A job that was never touched has no row. Rows hold no list and no null, which cjson mangles.

local function load_job(batch, number)
  local stored = call('HGET', batch_key(batch, 'rows'), number)
  local row = stored and cjson.decode(stored) or { state = 'queued', attempts = 0 }
  return { batch = batch, number = number, id = batch .. '.' .. number, row = row }
end

local function job_of(reference)
  local parts = split(reference, '.')
  return load_job(parts[1], parts[2])
end

local function save(job)
  call('HSET', batch_key(job.batch, 'rows'), job.number, cjson.encode(job.row))
end

local function count_running(job, step)
  local operator = batch_get(job.batch, 'operator')
  call(step > 0 and 'SADD' or 'SREM', batch_key(job.batch, 'running'), job.number)
  if call('HINCRBY', 'tf:running', operator, step) <= 0 then call('HDEL', 'tf:running', operator) end
end

-- Whether the load's host has sealed a run for this result, and not yet shipped it.
local function load_is_owed(row) return row.load_seal and not row.load_stored end

-- The one place where a state changes, so that the counts and indexes always follow.
local function move(job, state)
  local row = job.row
  call('HINCRBY', batch_key(job.batch), row.state, -1)
  call('HINCRBY', batch_key(job.batch), state, 1)
  if row.state == 'running' then count_running(job, -1) end
  if row.state == 'uploading' then call('SREM', host_key(row.host, 'uploading'), row.run) end
  if row.state == 'uploading' and row.load_run then
    call('SREM', host_key(row.load_host, 'uploading'), row.load_run)
  end
  if row.state == 'parsing' then call('ZREM', 'tf:parsing', job.id) end
  if state == 'running' then count_running(job, 1) end
  if state == 'uploading' then call('SADD', host_key(row.host, 'uploading'), row.run) end
  if state == 'uploading' and load_is_owed(row) then
    call('SADD', host_key(row.load_host, 'uploading'), row.load_run)
  end
  if state == 'parsing' then call('ZADD', 'tf:parsing', whole(now + 2000), job.id) end
  row.state = state
  save(job)
end

local function forget_load(row)
  row.load_host, row.load_run, row.load_seal, row.last_word = nil, nil, nil, nil
  row.said, row.load_said, row.stored, row.load_stored = nil, nil, nil, nil
end

-- The job ends with no verdict of a run; its record is still to be written to the store.
local function end_without_run(job, state, reason)
  job.row.reason = reason
  move(job, state)
  call('SADD', batch_key(job.batch, 'unrecorded'), job.number)
end

-- Lanes --------------------------------------------------------------------------------------
-- Queued jobs that suit the same hosts, as ranges of numbers. The name says which hosts:
-- batch|part|needs|host|hosts to avoid|held. A held lane has a paired group that its host began.
-- Among the hosts to avoid, `!H` is one that refused the load, and `=H` the one that must run it.
-- Released hosts and scripts keep that form, and drop both when they send jobs home.

local function parse(lane)
  local parts = split(lane, '|')
  return {
    batch = parts[1], part = parts[2], needs = parts[3], host = parts[4],
    avoid = parts[5] == '' and {} or split(parts[5], ','), held = parts[6] ~= '',
    load = string.match(parts[5], '^=(.*)'), pair = string.find(parts[3], 'load:host', 1, true),
  }
end

local function lane_index(lane)
  local host = parse(lane).host
  return host == '' and 'tf:lanes' or host_key(host, 'lanes')
end

-- The lane of the same jobs for other hosts. By default, that is where they were first queued.
local function variant(lane, avoid, holder)
  local it = parse(lane)
  table.sort(avoid or {})
  return table.concat({
    it.batch, it.part, it.needs, holder or (it.held and '' or it.host),
    table.concat(avoid or {}, ','), holder and 'held' or '',
  }, '|')
end

local function home_of(lane) return variant(lane) end

-- Jobs that were submitted for one host need no holder, and so stay that host's.
local function held_by(lane, host, load)
  local holder = parse(home_of(lane)).host == '' and host or nil
  return variant(lane, { load and '=' .. load }, holder)
end

-- Whether the hosts that take a job from this lane keep the rest of its repeat.
local function is_grouped(lane)
  local it = parse(lane)
  return (it.host == '' or it.pair and not it.load) and batch_get(it.batch, 'paired') == '1'
end

local function bounds(range)
  local parts = split(range, ':')
  return tonumber(parts[1]), tonumber(parts[2])
end

-- Show the lane to hosts, with the number of its next job, for as long as it has one.
local function publish(lane)
  local it = parse(lane)
  local batch = it.batch
  local head = call('ZRANGE', 'tf:lane:' .. lane, 0, 0)[1]
  call(head and 'SADD' or 'SREM', batch_key(batch, 'lanes'), lane)
  for _, index in ipairs({ lane_index(lane), it.load and host_key(it.load, 'lanes') }) do
    if head and batch_get(batch, 'stop') == '' then
      call('ZADD', index, (bounds(head)), lane)
    else
      call('ZREM', index, lane)
    end
  end
end

local function take_range(lane)
  local head = call('ZRANGE', 'tf:lane:' .. lane, 0, 0)[1]
  if not head then return nil end
  call('ZREM', 'tf:lane:' .. lane, head)
  return bounds(head)
end

local function put_range(lane, first, last)
  if first <= last then call('ZADD', 'tf:lane:' .. lane, first, whole(first) .. ':' .. whole(last)) end
end

local function repeat_of(batch, number)
  return cjson.decode(call('HGET', batch_key(batch, 'jobs'), whole(number)))['repeat']
end

-- Neighbours are joined up again; in a paired batch, where a range is a group, those of one repeat.
local function return_range(lane, first, last)
  local batch, key = parse(lane).batch, 'tf:lane:' .. lane
  local function joins(number)
    return batch_get(batch, 'paired') ~= '1' or repeat_of(batch, number) == repeat_of(batch, number + 1)
  end
  local before = call('ZREVRANGEBYSCORE', key, first - 1, '-inf', 'LIMIT', 0, 1)[1]
  local after = call('ZRANGEBYSCORE', key, last + 1, last + 1)[1]
  if before and select(2, bounds(before)) == first - 1 and joins(first - 1) then
    call('ZREM', key, before)
    first = bounds(before)
  end
  if after and joins(last) then
    call('ZREM', key, after)
    last = select(2, bounds(after))
  end
  put_range(lane, first, last)
  publish(lane)
end

local function pour(from, into)
  local first, last = take_range(from)
  while first do
    return_range(into, first, last)
    first, last = take_range(from)
  end
  publish(from)
end

-- The host cannot go on with its paired groups, so any other may.
local function release_groups(host)
  for _, lane in ipairs(call('ZRANGE', host_key(host, 'lanes'), 0, -1)) do
    local it = parse(lane)
    if it.held or it.load then pour(lane, home_of(lane)) end
  end
end

-- The running attempt is over with no result. `lane` is where the job waits next.
local function end_attempt(job, reason, counted, lane)
  local row = job.row
  local stop = batch_get(job.batch, 'stop')
  local entry = cjson.encode({ run = row.run, host = row.host, reason = reason })
  local earlier = row.earlier and split(row.earlier, '\n') or {}
  earlier[#earlier + 1] = entry
  row.earlier = table.concat(earlier, '\n', math.max(#earlier - EARLIER_KEPT + 1, 1))
  if not counted then row.attempts = row.attempts - 1 end
  for _, host in ipairs(row.load_run and { row.host, row.load_host } or {}) do signal(host, 'cancel') end
  row.run, row.host = nil, nil
  forget_load(row)
  if row.cancel then
    end_without_run(job, stop == 'abandoned' and stop or 'cancelled', row.cancel)
  elseif not lane then
    end_without_run(job, 'abandoned', reason)
  elseif row.attempts >= number_or_0(batch_get(job.batch, 'max_attempts')) then
    end_without_run(job, 'abandoned', 'given up after attempt ' .. whole(row.attempts) .. ': ' .. reason)
  else
    move(job, 'queued')
    return_range(lane, tonumber(job.number), tonumber(job.number))
  end
end
